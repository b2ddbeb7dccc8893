# Each target first installs what it needs into .venv.
PYTHON ?= python3
BIN := .venv/bin

NEWEST_PYTHON ?= 3.13

.PHONY: test test-slow test-newest lint bench

test: .venv/has-test
	$(BIN)/pytest

test-slow: .venv/has-test .venv/has-peers .venv/has-beam .venv/has-step .venv/has-demo .venv/has-drivers
	$(BIN)/pytest -m slow --durations=15

test-newest: .venv/has-drivers
	$(BIN)/uv venv --quiet --clear --python $(NEWEST_PYTHON) .venv/newest
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv/newest --editable '.[test]'
	.venv/newest/bin/python -c 'import sys, jax; print(sys.version, "with JAX", jax.__version__)'
	.venv/newest/bin/pytest

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/has-peers
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
