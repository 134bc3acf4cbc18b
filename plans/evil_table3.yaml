# EVIL's Table 3: depths. The paper names no dataset, but its 86.0% for ResNet-50 is that of PACS.
# The Wide ResNets have Appendix B's learning rate. Their widening is our choice.
# Whatever a run's length, EVIL has the paper's 1,000 dense steps and a swap every 300.
format: 1
datasets:
  - pacs
  - {dataset: pacs, network: [wrn-20, wrn-32, wrn-44, wrn-56, wrn-110], steps: 500000, warmup: 0.002, lr: 1e-3}
methods: [erm, evil]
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
slurm: {gpus: 1, cpus: 8, memory_gb: 32, minutes: 1440}
