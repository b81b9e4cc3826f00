PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo zoom-demo test docs lowest seeds install format

demo: install
	$(BIN)/nextlook demo

zoom-demo: install
	$(BIN)/nextlook demo --zoom

test: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile

docs: install
	$(BIN)/mkdocs build

lowest: install
	$(PYTHON) -m venv .venv-lowest
	$(BIN)/python tools/lowest.py > .venv-lowest/requirements.txt
	.venv-lowest/bin/pip install --quiet -r .venv-lowest/requirements.txt -e .
	.venv-lowest/bin/pytest --numprocesses 2 --dist loadfile

seeds: install
	for seed in 0 1 2 3 4 5 6 7 8 9; do $(BIN)/pytest -m learns --training-seed $$seed || exit 1; done

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nextlook needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	touch $@
