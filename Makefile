PYTHON ?= python3
BIN := .venv/bin

# Packages are installed uncompiled, which is quick only if Python may keep what it compiles on first import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long lint bench

demo: .venv/.base
	$(BIN)/bicpick clusters examples/penguins.csv --plot demo.png \
		--columns bill_length_mm,bill_depth_mm,flipper_length_mm,body_mass_g

test: .venv/.dev
	$(BIN)/pytest -q -n auto -m "not long"

test-long: .venv/.dev
	$(BIN)/pytest -q -n auto -m long

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --no-compile -e ".[$*]"
	$(BIN)/python -m compileall -q src
	touch $@
