PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# Each core already has a worker, so the libraries get one thread.
PYTEST := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

.PHONY: demo check test lint docs wheel lab bench

demo: $(VENV)/.core
	$(BIN)/quantgen backtest backtests/momentum.py --out out/demo

check: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(PYTEST) @tests/quick.txt

test: $(VENV)/.test
	$(PYTEST)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/mkdocs build
	@echo 'Open build/docs/index.html. To search it, run: $(BIN)/mkdocs serve'

wheel:
	PYTHON=$(PYTHON) .ci/wheel

# Three of the notebooks train networks.
lab: $(VENV)/.lab $(VENV)/.deep
	$(BIN)/jupyter lab notebooks

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "quantgen needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)

# Each stamp records that an extra is installed, until the requirements change.
$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

$(addprefix $(VENV)/.,test lint docs lab deep bench): $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[$*]'
	@touch $@ $(VENV)/.core
