# Each target first installs what it needs into .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: test test-slow lint bench

test: .venv/has-test
	$(BIN)/pytest

test-slow: .venv/has-test .venv/has-peers .venv/has-beam .venv/has-step
	$(BIN)/pytest -m slow

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/has-peers
	$(BIN)/python -m benchmarks.chamfer
	$(BIN)/python -m benchmarks.neighbours
	$(BIN)/python -m benchmarks.prepare
	$(BIN)/python -m benchmarks.training_step
	$(BIN)/python -m benchmarks.wga_swin
	$(BIN)/python -m benchmarks.realpoint3d

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
