PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin

.PHONY: demo test test-quick lint bench

demo: .venv/.product
	$(BIN)/driftprint demo

test: .venv/.development
	$(BIN)/pytest -q -rs -n 2 --dist loadfile

test-quick: .venv/.development
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow"

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.development
	$(BIN)/python -m tests.benchmarks

.venv/.product: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.development: .venv/.product
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
