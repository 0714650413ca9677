PYTHON ?= python3
BIN := .venv/bin

SLOW_TESTS := tests/simulation tests/benchmarks tests/docs/test_examples.py tests/supervisor/tree/test_upgrades.py \
	tests/faults tests/cluster tests/supervisor/gateways/job_table

.PHONY: demo shop test test-slow lint bench generate

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q rota protocol workers supervisor
	touch $@

demo: .venv/installed
	$(BIN)/python examples/demo.py

shop: .venv/installed
	$(BIN)/python examples/shop/manage.py open_shop

test: .venv/installed
	$(BIN)/python -m pytest -q --numprocesses 4 $(addprefix --ignore=,$(SLOW_TESTS))

test-slow: .venv/installed
	$(BIN)/python -m pytest -q --numprocesses 4 $(SLOW_TESTS)

bench: .venv/installed
	$(BIN)/python -m bench $(ARGS)

generate: .venv/installed
	$(BIN)/python scripts/generate_sync_client.py

lint: .venv/installed
	$(BIN)/python scripts/generate_sync_client.py --check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
