PYTHON ?= python3
VENV ?= .venv
# PyTorch goes in first and by itself, so that TORCH can name the build for your hardware.
TORCH ?= torch==2.15.0
BIN := $(VENV)/bin
# With LOWEST=1, a new VENV gets the lowest versions that pyproject.toml allows.
LOWEST ?=
# The MONAI Deploy SDK changes what `import monai` loads, so it is tested in an environment of its own.
# It has no build for Python 3.14. The variable is for pyenv, which would follow .python-version.
DEPLOY_PYTHON ?= PYENV_VERSION=3.12 python3.12
DEPLOY_VENV ?= .venv-deploy
DEPLOY_BIN := $(DEPLOY_VENV)/bin
SOURCES := pyproject.toml setup.py $(shell find monai_psl bundles configs -type f -not -path '*/__pycache__/*')

.PHONY: demo test lint setup test-deploy wheel

demo: setup
	$(BIN)/monai-psl demo -o demo

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml setup.py
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(TORCH)
	$(if $(LOWEST),$(BIN)/python .ci/lowest.py,true) > $(VENV)/constraints.txt
	$(BIN)/python -m pip install --quiet --constraint $(VENV)/constraints.txt --editable '.[dev]'
	touch $@

# With no `pythonpath`, the tests see the installed wheel and not this checkout.
# To save minutes, only the modules that get imported are compiled, and their bytecode is kept.
test-deploy: $(DEPLOY_VENV)/.installed
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(DEPLOY_BIN)/pytest -o pythonpath= tests/deploy

wheel: $(DEPLOY_VENV)/.built

$(DEPLOY_VENV)/.built: $(SOURCES)
	test -x $(DEPLOY_BIN)/python || $(DEPLOY_PYTHON) -m venv $(DEPLOY_VENV)
	$(DEPLOY_BIN)/python -m pip install --quiet --no-compile build hypothesis pytest 'setuptools>=77'
	rm -f dist/monai_psl-*
	$(DEPLOY_BIN)/python -m build --quiet --no-isolation
	touch $@

$(DEPLOY_VENV)/.installed: $(DEPLOY_VENV)/.built
	$(DEPLOY_BIN)/python -m pip install --quiet --no-compile $(TORCH)
	$(DEPLOY_BIN)/python -m pip install --quiet --no-compile --no-deps --force-reinstall dist/monai_psl-*.whl
	$(DEPLOY_BIN)/python -m pip install --quiet --no-compile "$$(echo dist/monai_psl-*.whl)[deploy]"
	touch $@
