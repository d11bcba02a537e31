PYTHON ?= python3
BIN := .venv/bin
# Compiling every module of every package would take minutes, and Python compiles those that it imports.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test lint method pytest lab lab-solved html notebooks

demo: .venv/.installed
	$(BIN)/mgce demo

quick: .venv/.installed-dev
	$(MAKE) --no-print-directory --jobs 2 --keep-going lint method

test: .venv/.installed-dev
	$(MAKE) --no-print-directory --jobs 2 --keep-going lint pytest

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

method: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet tests/method tests/cluster tests/backbone

pytest: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lab: .venv/.installed
	$(BIN)/mgce notebooks my-course --student
	$(BIN)/jupyter lab my-course/01_the_problem.ipynb --ServerApp.root_dir=.

lab-solved: .venv/.installed
	$(BIN)/jupyter lab notebooks/01_the_problem.ipynb --ServerApp.root_dir=.

html: .venv/.installed
	$(BIN)/mgce course --out site

notebooks: .venv/.installed
	$(BIN)/python scripts/renew_notebooks.py $(ONLY)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mgce needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	@echo "Installing into .venv. On Linux that takes 6 GB, mostly PyTorch's CUDA libraries: docs/install.md has a smaller way."
	$(INSTALL) --editable .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	@$(BIN)/python -m pip uninstall --quiet --quiet --yes faiss-gpu faiss-cpu  # they own the same files
	$(INSTALL) --editable '.[$*]'
	touch $@ .venv/.installed
