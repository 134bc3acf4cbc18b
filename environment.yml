# From the repository's root: micromamba create -f environment.yml && micromamba activate evil-sfp
name: evil-sfp
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - pytorch>=2.11
  - torchvision>=0.26
  - filelock>=3.30
  - ipykernel>=6.29
  - ipywidgets>=8.1
  - jupyterlab>=4.2
  - latex2mathml>=3.77
  - lazy-loader>=0.4
  - loky>=3.5
  - matplotlib-base>=3.9
  - mlxtend>=0.23
  - nbconvert-core>=7.16
  - nbval>=0.11
  - numpy>=1.26
  - pandas>=2.2
  - papermill>=2.6
  - pillow>=10.1
  - platformdirs>=4
  - psutil>=5.9
  - pycocotools>=2.0.8
  - pytest>=8.1,<10
  - pyyaml>=6
  - safetensors>=0.4.3
  - scipy>=1.13
  - seaborn>=0.13
  - submitit>=1.5.2
  - tabulate>=0.9
  - threadpoolctl>=3.1
  - timm>=1.0.15
  - tqdm>=4.66
  - pip
  - pip:
      - --editable .[dev]  # brings curvlinops, which conda-forge does not have, and the checks' tools
