# Needs Python 3.11 or newer. Each target sets up .venv first, with uv if it is installed and with pip if not.

VENV ?= .venv
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
UV ?= $(shell command -v uv)
ARGS ?=

BIN := $(VENV)/bin
READY := $(VENV)/.ready
INSTALL = $(if $(UV),$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python,$(BIN)/python -m pip install --quiet)
LOCK = uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate --extra cloud

.PHONY: help setup run test lint format generate fuzz chaos interop bench bench-growth bench-soak requirements clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-14s %s\n", $$1, $$2}' Makefile

setup: $(READY) ## Create .venv, with the gateway and the pinned development packages

$(READY): pyproject.toml requirements-dev.txt
	@test -n "$(PYTHON)" || { echo "Python 3.11 or newer is needed; name it with make PYTHON=..." >&2; exit 1; }
	@echo "Installing into $(VENV). This happens once, and takes a minute or two."
	@test -x $(BIN)/python || $(PYTHON) -m venv $(if $(UV),--without-pip) $(VENV) || { rm -f $(BIN)/python; exit 1; }
	@$(if $(UV),true,test -x $(BIN)/pip || $(BIN)/python -m ensurepip --default-pip >/dev/null)
	@$(INSTALL) --no-deps --require-hashes -r requirements-dev.txt
	@$(INSTALL) --no-deps --editable .
	@touch $@

run: $(READY) ## Start the gateway, its embedded database and the example agents
	@exec $(BIN)/python -m examples.run $(ARGS)

test: $(READY) ## Run the tests; ARGS goes to pytest
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(READY) ## Check style, types, the direction of imports, and that generated files are fresh
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python proto/generate.py --check

format: $(READY) ## Format the code, and fix what ruff can
	$(BIN)/ruff check --fix --exit-zero .
	$(BIN)/ruff format .

generate: $(READY) ## Rebuild what comes from proto/, and the config file's JSON Schema
	$(BIN)/python proto/generate.py
	$(BIN)/a2a-gateway schema > docs/config.schema.json

fuzz: $(READY) ## Run the fuzz tests for much longer
	FUZZ_EXAMPLES=100000 $(BIN)/python -m pytest -q -m fuzz --timeout=0 $(ARGS)

chaos: $(READY) ## Drive tasks through three replicas while killing things, then check the record
	$(BIN)/python -m tests.chaos $(ARGS)

interop: $(READY) ## Compare real SDKs and frameworks directly and through the gateway (needs npm, Go, Java and Maven)
	$(BIN)/python -m pytest -q tests/interop $(ARGS)

bench: $(READY) ## Measure the gateway against a relay on the official SDK
	$(BIN)/python -m benchmarks $(ARGS)

bench-growth: $(READY) ## Time every operation and pairing, then at ten times the size
	$(BIN)/python -m benchmarks growth $(ARGS)

bench-soak: $(READY) ## Watch memory under ten minutes of load
	$(BIN)/python -m benchmarks soak $(ARGS)

requirements: ## Pin the dependencies in pyproject.toml again (needs uv); ARGS=--upgrade moves the pins
	$(LOCK) $(ARGS) --group dev pyproject.toml -o requirements-dev.txt
	$(LOCK) $(ARGS) --constraint requirements-dev.txt pyproject.toml -o requirements.txt

clean: ## Remove .venv and caches. The embedded database in ./state stays
	rm -rf $(VENV) .cache .hypothesis .mypy_cache .pytest_cache .ruff_cache dist
