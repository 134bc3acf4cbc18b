# SFP's Table 1. The paper gives no settings, so these are its released script's: 30 epochs on the digits
# and 150 on the objects, whose backgrounds and number of images are our choice. They may not be the
# settings behind the table. The script adds 0.1 times the squared norm of the parameters to the loss,
# which is weight_decay 0.2, and then clips. ERM hardly learns the digits so; the script's siblings have
# 0.002, which `evil study paper` uses. Its SFP is `sfp-released`, and its MRM is
# `sfp-released-all-samples`. `sfp` and `mrm` follow their papers' text. IRM, REx and DRO are DomainBed's.
format: 1
datasets:
  - {dataset: full-colored-mnist, bias: "0.8,0.6,0", optimizer: sgd, lr: 0.01, batch_size: 5000, steps: 360,
    lr_drops: "0.3333,0.5"}
  - {dataset: colored-object, bias: "0.8,0.6,0", classes: sfp}
  - {dataset: scene-object, bias: "0.9,0.7,0", classes: sfp}
methods: [erm, mrm, sfp, sfp-released-all-samples, sfp-released,
  irm, mrm+irm, sfp+irm, sfp-released-all-samples+irm, sfp-released+irm,
  rex, mrm+rex, sfp+rex, sfp-released-all-samples+rex, sfp-released+rex,
  dro, mrm+dro, sfp+dro, sfp-released-all-samples+dro, sfp-released+dro]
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
  gate_weight: 5
  irm_weight: 100
  rex_weight: 10
slurm: {gpus: 1, cpus: 4, memory_gb: 16, minutes: 60}
