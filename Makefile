PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-contracts test-python setup contracts lint

demo: .venv/product.done  ## a whole trade on MNIST; pass options as ARGS="--rounds 3"
	$(BIN)/fedmarket demo $(ARGS)

test: test-contracts test-python  ## with TEST_DATA=FOLDER, also the tests on real data sets

test-contracts: setup
	$(BIN)/brownie test

# xdist would leave files with few tests to the end, and those hold the long trades.
test-python: setup
	TEST_DATA="$(TEST_DATA)" $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder --durations 10

setup: .venv/dev.done  ## all that a contributor needs; then `source .venv/bin/activate`

contracts: setup  ## compile, and export ABI and bytecode to marketplace/artifacts
	$(BIN)/python scripts/export.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/solhint.py
	$(BIN)/python scripts/export.py --check

.venv/torch.done:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("fedmarket needs Python 3.11 or later; name one with make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install torch==2.13.0
	touch $@

.venv/product.done: .venv/torch.done pyproject.toml
	$(BIN)/pip install -e .
	touch $@

.venv/dev.done: .venv/torch.done pyproject.toml
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/product.done
