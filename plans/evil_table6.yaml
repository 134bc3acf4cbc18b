# EVIL's Table 6: CLIP, fine-tuned for 20 epochs. The learning rate is our choice.
# The head is a new linear layer, as in the paper. The zero-shot row is in evil_table6_zero_shot.yaml.
# Whatever a run's length, EVIL has the paper's 1,000 dense steps and a swap every 300.
# ImageNet has no domains, and EVIL needs some. Four bands of file size are our choice.
format: 1
datasets:
  - {dataset: imagenet, train_domains: 4, steps: 196000, warmup: 0.005103}
  - {dataset: iwildcam, steps: 20300, warmup: 0.04927}
  - {dataset: fmow, steps: 12000, warmup: 0.08334}
methods: [erm, evil]
seeds: 3
options:
  image_size: 224
  network: clip-vit-b16
  lr: 1e-5
  schedule: constant
  batch_size: 32
  score_samples: 32
  swap_period: 300
slurm: {gpus: 1, cpus: 8, memory_gb: 64, minutes: 1440}
