# EVIL's Table 4: SAM in distribution, which is the report's validation column, and out of it.
format: 1
datasets:
  - pacs
  - vlcs
  - office-home
  - terra-incognita
  - {dataset: domain-net, steps: 15000}
methods: [erm, sam]
seeds: 3
options:
  test_domain: each
  image_size: 224
  network: resnet50.tv_in1k
  steps: 5000
  lr: 5e-5
  schedule: constant
  batch_size: 32
slurm: {gpus: 1, cpus: 8, memory_gb: 32, minutes: 480}
