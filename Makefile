PYTHON ?= python3
BIN := .venv/bin
IN_PARALLEL := --numprocesses 2 --dist loadfile --no-loadscope-reorder
INSTALLED := .venv/installed

# Compiling every installed file takes a minute, so Python compiles those that are used, and must keep them.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo zoom-demo find-demo quick test lint docs lowest seeds install format

demo: install
	$(BIN)/nextlook demo

zoom-demo: install
	$(BIN)/nextlook demo --zoom

find-demo: install
	$(BIN)/nextlook demo --find

quick: install
	$(BIN)/ruff check .
	OMP_NUM_THREADS=1 $(BIN)/pytest $(IN_PARALLEL) --quick

test: lint docs
	OMP_NUM_THREADS=1 $(BIN)/pytest $(IN_PARALLEL)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build

lowest: install
	$(PYTHON) -m venv .venv-lowest
	$(BIN)/python tools/lowest.py > .venv-lowest/requirements.txt
	.venv-lowest/bin/pip install --quiet -r .venv-lowest/requirements.txt -e .
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest $(IN_PARALLEL)

seeds: install
	for seed in 0 1 2 3 4 5 6 7 8 9; do $(BIN)/pytest -m learns --training-seed $$seed || exit 1; done

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nextlook needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -r requirements-dev.txt -e .
	touch $@
