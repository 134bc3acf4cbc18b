# From the repository's root: micromamba create -f environment.yml && micromamba activate evil-sfp
name: evil-sfp
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pytorch>=2.11
  - torchvision>=0.26
  - filelock>=3.30
  - ipykernel>=6.17
  - ipywidgets>=7.7
  - jupyterlab>=4.2
  - lazy-loader>=0.4
  - loky>=3.5
  - matplotlib-base>=3.9
  - mlxtend>=0.23
  - nbval>=0.11
  - numpy>=1.26
  - pandas>=2.2
  - papermill>=2.6
  - pillow>=10.1
  - platformdirs>=4
  - psutil>=5.9
  - pycocotools>=2.0.8
  - pyyaml>=6
  - safetensors>=0.4.3
  - scipy>=1.13
  - seaborn>=0.13
  - tabulate>=0.9
  - threadpoolctl>=3.1
  - timm>=1.0.15
  - tqdm>=4.66
  - pip
  - pip:
      - --editable .
