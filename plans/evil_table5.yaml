# EVIL's Table 5: other methods with SAM.
# Whatever a run's length, EVIL has the paper's 1,000 dense steps and a swap every 300.
format: 1
datasets:
  - pacs
  - vlcs
  - office-home
  - terra-incognita
  - {dataset: domain-net, steps: 15000, warmup: 0.06667}
methods: [sagnet+sam, coral+sam, mrm+sam, sparseirm+sam, evil+sam]
seeds: 3
options:
  test_domain: each
  image_size: 224
  network: resnet50.tv_in1k
  steps: 5000
  lr: 5e-5
  schedule: constant
  batch_size: 32
  score_samples: 32
  swap_period: 300
slurm: {gpus: 1, cpus: 8, memory_gb: 32, minutes: 480}
