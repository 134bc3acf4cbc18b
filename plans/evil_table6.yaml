# EVIL's Table 6: CLIP, fine-tuned for 20 epochs. The learning rate is our choice.
# The table's zero-shot row trains nothing, and is not here.
format: 1
datasets:
  - {dataset: imagenet, steps: 196000}
  - {dataset: iwildcam, steps: 20300}
  - {dataset: fmow, steps: 12000}
methods: [erm, evil]
seeds: 3
options:
  image_size: 224
  network: clip-vit-b16
  lr: 1e-5
  schedule: constant
  batch_size: 32
  score_samples: 32
slurm: {gpus: 1, cpus: 8, memory_gb: 64, minutes: 1440}
