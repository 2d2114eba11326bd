# Every target makes its own environment. Only Python 3.11+, pip and make are needed.
PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
BIN := $(VENV)/bin
UV := $(or $(shell command -v uv),.tools/bin/uv)
# Tests and benchmarks start many processes, each of which would otherwise compile every library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo support test lint docs constraints bench

demo: $(VENV)/.installed
	$(BIN)/python examples/fix_tests.py

support: $(VENV)/.installed
	$(BIN)/python -m examples.support_service.app

test: lint docs
	$(BIN)/pytest --numprocesses 3 --dist loadfile

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in site/. A broken link fails it. ruff is on the path to lay out signatures.
docs: $(VENV)/.installed
	PATH="$(abspath $(BIN)):$$PATH" zensical build --clean --strict

# `make bench CASES="turn chunk"` runs some cases, and `make bench PEERS=` leaves out the other frameworks.
bench: $(VENV)/.installed $(PEERS:%=%/.installed)
	$(BIN)/python -m benchmarks.speed $(CASES) $(PEERS:%=--peers %/bin/python)

# Pins every dependency to its newest version that pyproject.toml allows.
constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --python-version 3.11 --all-extras --group dev \
		--no-header --no-annotate pyproject.toml --output-file constraints.txt

$(VENV)/.installed: pyproject.toml constraints.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(VENV)
	$(UV) pip install --quiet --python $(VENV) --constraints constraints.txt --group dev \
		--all-extras --requirements pyproject.toml --editable .
	touch $@

$(PEERS:%=%/.installed): benchmarks/speed/peers.txt | $(VENV)/.installed
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(PEERS)
	$(UV) pip install --quiet --python $(PEERS) --requirements $<
	touch $@

.tools/bin/uv:
	$(PYTHON) -m pip install --quiet --target .tools uv
