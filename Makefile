PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lab html figures

demo: .venv/.installed
	$(BIN)/mgce demo

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lab: .venv/.installed
	$(BIN)/jupyter lab notebooks/01_the_problem.ipynb --ServerApp.root_dir=.

html: .venv/.installed
	$(BIN)/mgce course --out site

figures: html
	mkdir -p figures/demo
	cp site/runs/demo/figures/* figures/demo/

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mgce needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ .venv/.installed
