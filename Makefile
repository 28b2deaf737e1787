PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint peers

demo: .venv/installed
	$(BIN)/cltr train

test: .venv/installed-test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# For the benchmarks, and for the tests that compare with other libraries.
peers: .venv/installed-test
	$(PIP) xgboost-cpu seaborn tqdm mypy-extensions
	$(PIP) --no-deps --ignore-requires-python obp==0.5.7 pytorchltr2==0.2.3 ultr-bias-toolkit

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/installed-test: .venv/installed
	$(PIP) --editable '.[test]'
	touch $@
