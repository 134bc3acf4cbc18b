# SFP's Table 1. The paper gives no settings, so these are its released script's, without that one's
# weight decay and gradient clipping. The script's MRM is `sfp-all-samples`.
format: 1
datasets:
  - {dataset: full-colored-mnist, bias: "0.8,0.6,0", optimizer: sgd, lr: 0.01, batch_size: 5000, steps: 360}
  - {dataset: colored-object, bias: "0.8,0.6,0"}
  - {dataset: scene-object, bias: "0.9,0.7,0"}
methods: [erm, mrm, sfp, irm, mrm+irm, sfp+irm, rex, mrm+rex, sfp+rex, dro, mrm+dro, sfp+dro,
  sfp-all-samples, sfp-released]
seeds: 3
options:
  network: sfp-vgg
  steps: 4700  # 150 epochs
  lr: 2e-4
  batch_size: 128
slurm: {gpus: 1, cpus: 4, memory_gb: 16, minutes: 60}
