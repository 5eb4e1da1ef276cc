PYTHON ?= python3
BIN := .venv/bin
SST2 := distilbert/distilbert-base-uncased-finetuned-sst-2-english

.PHONY: demo test test-integration lint bench docs install

demo: install
	$(BIN)/audit scan $(SST2) --data auditor/nlpaudit/data/builtin/reviews.csv

# One BLAS thread for each worker, or they compete for the cores.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile

test: install
	$(PYTEST) -m 'not integration'

test-integration: install
	$(PYTEST) -m integration

bench: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python benchmarks/speed.py $(BENCH)

docs: install
	$(BIN)/python docs/write_commands.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
