PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run test pytest quick quick-pytest gate lint wheel setup reference figures

run: $(INSTALLED)
	$(BIN)/osnip-bench run --defense osnip --attack knn

# Side by side with one thread each, which is quicker on few cores than one after the other.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(MAKE) --jobs 2 --keep-going pytest lint

pytest: $(INSTALLED)
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadfile

# The parts of tests/osnip_bench that are cheap, and the slow files in them. `make test` runs everything.
QUICK := _internal assessment data/readers plugins records registry scoring search test_alignment.py test_keys.py
SLOW := _internal/test_memory.py records/test_mishaps.py scoring/test_confirming.py scoring/test_curves.py

# mypy's first run takes longer, as it fills its cache.
quick: $(INSTALLED)
	OMP_NUM_THREADS=1 $(MAKE) --jobs 2 --keep-going quick-pytest lint

quick-pytest: $(INSTALLED)
	$(BIN)/pytest --quiet -m "not real" $(QUICK:%=tests/osnip_bench/%) $(SLOW:%=--ignore=tests/osnip_bench/%)

gate: $(INSTALLED)
	$(BIN)/osnip-bench check results/baseline.json

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

wheel: $(INSTALLED)
	$(BIN)/python scripts/check_install.py wheel --quick

setup: $(INSTALLED)

# About four hours on two cores, estimated from runs of its parts. It resumes, and it times the defenses, so run nothing
# else meanwhile. results/elsewhere.yaml names one file that you must fetch first.
reference: $(INSTALLED)
	$(BIN)/osnip-bench run --suite results/elsewhere.yaml --out results/elsewhere
	$(BIN)/osnip-bench run --suite reference --out results/reference
	$(BIN)/osnip-bench run --suite results/paper.yaml --out results/paper
	$(BIN)/osnip-bench run --suite results/larger.yaml --out results/larger
	$(BIN)/osnip-bench run --suite results/largest.yaml --out results/larger
	$(MAKE) figures
	$(BIN)/python scripts/reference_points.py
	$(BIN)/python scripts/results_page

ANALYZE = $(BIN)/osnip-bench analyze $(1) --out results/reference/figures
PAPER := --defense osnip:checkpoint=paper-chat

figures: $(INSTALLED)
	$(call ANALYZE,training) --defense osnip:checkpoint=paper --defense osnip:checkpoint=fast
	$(call ANALYZE,frontier)
	$(call ANALYZE,keys)
	$(call ANALYZE,layers) $(PAPER)
	$(call ANALYZE,nullspace) $(PAPER) --limit 96 --directions 64
	$(call ANALYZE,cosine) $(PAPER) --defense osnip

# torch goes first and alone, so that the build which pip is set up to find is the one that everything else accepts.
$(INSTALLED): pyproject.toml constraints.txt
	rm -rf osnip_bench.egg-info # a build leaves it, and it would hide new plug-ins
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(shell grep '^torch==' constraints.txt)
	$(BIN)/pip install --quiet -c constraints.txt -e ".[cpu,presidio,ray,dev]"
	touch $@
