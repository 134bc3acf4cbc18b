# The first row of EVIL's Table 6: CLIP as it was pretrained. The paper gives no prompts; these are ours.
format: 1
datasets:
  - {dataset: imagenet, zero_shot: "a photo of a {}."}
  - {dataset: iwildcam, zero_shot: "a photo of {}."}
  - {dataset: fmow, zero_shot: "a satellite photo of a {}."}
methods: [erm]
seeds: 1
options:
  image_size: 224
  network: clip-vit-b16
  batch_size: 1
slurm: {gpus: 1, cpus: 8, memory_gb: 64, minutes: 120}
