PYTHON ?= python3
BIN := .venv/bin
FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?= dhcp option82 tftp

.PHONY: demo test test-slow lint fuzz bench clean

demo: .venv/.runtime
	$(BIN)/booter demo

test: .venv/.dev
	$(BIN)/pytest

test-slow: .venv/.dev
	$(BIN)/pytest -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

fuzz: .venv/.dev
	$(BIN)/pip install --quiet --editable '.[fuzz]'
	set -e; for target in $(FUZZ_TARGETS); do $(BIN)/python -m tests.fuzz.run $$target $(FUZZ_SECONDS); done

bench: .venv/.dev
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python -m bench $(BENCH)

clean:
	rm -rf .venv .cache dist

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/.runtime
