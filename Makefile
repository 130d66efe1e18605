PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run test setup

run: $(INSTALLED)
	$(BIN)/osnip-bench run --defense osnip --attack knn

test: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/pytest
	$(BIN)/osnip-bench check results/baseline.json
	$(BIN)/python scripts/check_install.py wheel --quick

setup: $(INSTALLED)

# torch goes first and alone, so that the build which pip is set up to find is the one that everything else accepts.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(shell grep '^torch==' constraints.txt)
	$(BIN)/pip install --quiet -c constraints.txt -e ".[cpu,ray,dev]"
	touch $@
