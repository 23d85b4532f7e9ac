# Needs Python 3.11 or newer. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo install test quick test-hub lint docs requirements

demo: install
	$(BIN)/dml train --nets resnet,inception

install: .venv/installed

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--constraint requirements.txt --editable .
	touch $@

.venv/developing: .venv/installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--constraint requirements.txt --editable '.[dev,faiss,micro,slim,tensorboard]'
	touch $@

test: .venv/developing
	$(BIN)/pytest -n 2

quick: .venv/developing
	$(BIN)/pytest -n 2 -m 'not slow and not hub'

test-hub: .venv/developing
	$(BIN)/pytest -m hub

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python docs/write_cli.py > docs/cli.md

requirements: .venv/installed
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --output-file requirements.txt
	$(BIN)/uv pip compile --quiet --python-platform linux --python-version 3.11 --no-header \
		--no-annotate --extra gpu --constraint requirements.txt pyproject.toml \
		| grep '^nvidia-' >requirements-gpu.txt
