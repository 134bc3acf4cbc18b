# EVIL's Table 1: every method on DomainBed's seven sets, with each domain left out in turn.
# ResNet-50's learning rate is the released code's; the paper names only 1e-3. Batches are DomainBed's.
# Whatever a run's length, EVIL has the paper's 1,000 dense steps and a swap every 300.
format: 1
datasets:
  - {dataset: colored-mnist, network: domainbed-cnn, lr: 1e-3, batch_size: 64, score_samples: 64}
  - {dataset: rotated-mnist, network: domainbed-cnn, lr: 1e-3, batch_size: 64, score_samples: 64}
  - pacs
  - vlcs
  - office-home
  - terra-incognita
  - {dataset: domain-net, steps: 15000, warmup: 0.06667}
methods: [mixup, mldg, mmd, dann, cdann, mtl, sagnet, arm, rsc, mixstyle, erm, evil, dro, evil+dro,
  irm, evil+irm, rex, evil+rex, coral, evil+coral, swad, evil+swad, miro, evil+miro, sam, evil+sam]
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
  # DomainBed's weights. Without these lines, each method has the library's defaults for that data.
  irm_weight: 100
  rex_weight: 10
  dann_weight: 1
  mixup_alpha: 0.2
  rsc_features: 0.3333333333333333
slurm: {gpus: 1, cpus: 8, memory_gb: 32, minutes: 480}
