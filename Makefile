# Each target sets up what it needs in .venv. Pass pytest options in ARGS.
PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml setup.py $(shell find src/keyratio/kernel -name '*.pyx' -o -name '*.pxd' -o -name '*.h')

.PHONY: demo test lint wheels stress bench paper

demo: .venv/has-demo
	@$(BIN)/python examples/demo.py

test: .venv/has-test
	$(BIN)/pytest -n auto $(ARGS)

lint: export PATH := $(abspath $(BIN)):$(PATH)
lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/cython-lint src
	$(BIN)/lint-imports

wheels: .venv/has-test
	tools/check_installs.sh $(PYTHONS)

stress: .venv/has-test
	KEYRATIO_STRESS=1 $(BIN)/pytest -n auto $(ARGS)
	tools/check_sanitized.sh
	tools/fuzz.sh

bench: .venv/has-bench
	$(BIN)/pytest benchmarks --ignore benchmarks/paper $(ARGS)

paper: .venv/has-bench
	$(BIN)/pytest benchmarks/paper $(if $(DATA),--data=$(DATA)) $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
