PYTHON ?= python3
VENV ?= .venv
# PyTorch goes in first and by itself, so that TORCH can name the build for your hardware.
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin

.PHONY: demo test lint setup

demo: setup
	$(BIN)/monai-psl demo -o demo

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml setup.py
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(TORCH)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
