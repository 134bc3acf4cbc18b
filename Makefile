PYTHON ?= python3
# `make test VENV=$CONDA_PREFIX` installs into an environment that you already have.
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.evil-installed
# `make lab TORCH=cpu` installs that build of PyTorch, and later commands keep it. See docs/install.md.
TORCH :=
TORCH_INDEX ?= https://download.pytorch.org/whl
TORCH_CHOSEN := $(if $(TORCH),$(VENV)/.evil-torch-$(TORCH))

.PHONY: figures test test-slow gpu lab html lint notebooks tables

figures: $(INSTALLED)
	$(BIN)/evil reproduce

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadscope

test-slow: $(INSTALLED)
	$(BIN)/python -m pytest -m slow tests

# On a machine with a GPU: its tests, then the benchmark, whose record is written even if a test fails.
# `make gpu DOMAINBED=CHECKOUT` times DomainBed's own ERM on MNIST, in place of a plain loop.
gpu: $(INSTALLED)
	@$(BIN)/python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "There is no CUDA device.")'
	$(BIN)/python -m pytest -m 'gpu and not slow' tests/training; tested=$$?; \
	EVIL_PROGRESS=off $(BIN)/python benchmarks/speed.py graph methods seeds swap step --methods evil --digits sample \
		--set graph=true --record benchmarks/records $(if $(DOMAINBED),--domainbed '$(DOMAINBED)') && exit $$tested

lab: $(INSTALLED)
	$(BIN)/jupyter lab notebooks

html: $(INSTALLED)
	$(BIN)/evil export outputs/html

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Refreshes the committed outputs, and the README's picture.
notebooks: $(INSTALLED)
	EVIL_PROGRESS=off $(BIN)/jupyter nbconvert --execute --inplace \
		--ExecutePreprocessor.record_timing=False notebooks/*.ipynb
	cp notebooks/outputs/quick/figures/mnist_shortcut.png docs/shortcut.png

# Refreshes the docs' tables, the lessons' shipped results and figures/ from the records in results/.
tables: $(INSTALLED)
	$(BIN)/python -m evil_lib.lessons.renew README.md docs/*.md notebooks/*.ipynb
	$(BIN)/evil figures

$(INSTALLED): pyproject.toml $(TORCH_CHOSEN) | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

# Only the two wheels come from PyTorch's index. The rule above then brings what they need, and keeps them.
$(VENV)/.evil-torch-%: | $(BIN)/python
	$(BIN)/python -m pip install --force-reinstall --no-deps --index-url $(TORCH_INDEX)/$* 'torch>=2.11' 'torchvision>=0.26'
	rm -f $(VENV)/.evil-torch-*
	touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Python 3.11 or later is needed. Name one, as in: make figures PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
