# Each target sets up its own environment. They need only Python 3.14 or later, and make.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test test-all lint bench

demo: $(VENV)/.has-core
	$(BIN)/greyscape example damped_pendulum demo
	$(BIN)/greyscape run demo/study.toml

test: lint
	$(BIN)/python -m pytest -n 2 -m "not slow"

test-all: lint
	$(BIN)/python -m pytest -n 2

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyrefly check --python-interpreter-path $(BIN)/python
	$(BIN)/lint-imports

# For some of the cases only: make bench CASES="toy pendulum"
bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.speed $(CASES)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The baselines' times depend on PyTorch's version, so it is fixed.
WANTS_core = --editable .
WANTS_dev = --editable '.[dev]'
WANTS_bench = --editable '.[bench]' torch==2.16.0

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(INSTALL) $(WANTS_$*)
	touch $@
