# The last row of SFP's Table 1.
format: 1
datasets:
  - {dataset: full-colored-mnist, bias: "0,0,0", optimizer: sgd, lr: 0.01, batch_size: 5000, steps: 360}
  - {dataset: colored-object, bias: "0,0,0"}
  - {dataset: scene-object, bias: "0,0,0"}
methods: [erm]
seeds: 3
options:
  network: sfp-vgg
  steps: 4700  # 150 epochs
  lr: 2e-4
  batch_size: 128
slurm: {gpus: 1, cpus: 4, memory_gb: 16, minutes: 60}
