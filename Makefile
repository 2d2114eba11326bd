# Every target makes its own environment. Only Python 3.11+, pip and make are needed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UV := $(or $(shell command -v uv),.tools/bin/uv)

.PHONY: demo test lint constraints

demo: $(VENV)/.installed
	$(BIN)/python examples/fix_tests.py

test: lint
	$(BIN)/pytest

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins every dependency to its newest version that pyproject.toml allows.
constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --python-version 3.11 --all-extras --group dev \
		--no-header --no-annotate pyproject.toml --output-file constraints.txt

$(VENV)/.installed: pyproject.toml constraints.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(VENV)
	$(UV) pip install --quiet --python $(VENV) --constraints constraints.txt --group dev \
		--all-extras --requirements pyproject.toml --editable .
	touch $@

.tools/bin/uv:
	$(PYTHON) -m pip install --quiet --target .tools uv
