# The last row of SFP's Table 1, with the settings that sfp_table1.yaml explains.
format: 1
datasets:
  - {dataset: full-colored-mnist, bias: "0,0,0", optimizer: sgd, lr: 0.01, batch_size: 5000, steps: 360,
    lr_drops: "0.3333,0.5"}
  - {dataset: colored-object, bias: "0,0,0", classes: sfp}
  - {dataset: scene-object, bias: "0,0,0", classes: sfp}
methods: [erm]
seeds: 3
options:
  network: sfp-vgg
  steps: 4700
  lr: 2e-4
  batch_size: 128
  schedule: step
  lr_drops: "0.0667,0.1333,0.3333,0.5,0.6667"
  lr_factor: 0.25
  weight_decay: 0.2
  clip: 1
slurm: {gpus: 1, cpus: 4, memory_gb: 16, minutes: 60}
