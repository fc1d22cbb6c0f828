PYTHON ?= python3
BIN := .venv/bin
# A user-level python3 kernel would otherwise win over the environment's.
export JUPYTER_PREFER_ENV_PATH = 1

.PHONY: setup lm test lint lab notebooks reports bench wheel-check

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("genolib needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[lab,test]'
	touch $@

lm: setup
	$(BIN)/papermill notebooks/02_train_lm.ipynb out.ipynb -f params/lm.yaml

# Much of the time is start-up on one core, so two workers with a thread each beat one with two.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --nbval --nbval-current-env tests notebooks

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy genolib

lab: setup
	$(BIN)/jupyter lab notebooks

# Notebooks are committed executed, so that nbval has outputs to compare.
notebooks: setup
	rm -rf runs/examples
	GENOLIB_RUNS=runs/examples $(BIN)/jupyter nbconvert \
		--execute --inplace --ExecutePreprocessor.record_timing=False notebooks/*.ipynb

# Each notebook with its params file, in order.
REPORTS := 01_prepare_corpus:corpus 02_train_lm:lm 03_use_lm:use_lm 04_annotate_cds:cds \
	05_predict_properties:properties 06_locate_samples:locate 07_compare_runs:compare

reports: setup
	mkdir -p reports
	set -e; for pair in $(REPORTS); do \
		$(BIN)/papermill notebooks/$${pair%:*}.ipynb reports/$${pair%:*}.ipynb -f params/$${pair#*:}.yaml; \
		$(BIN)/genolib report reports/$${pair%:*}.ipynb; \
	done

# DATA and PUBLISHED are optional folders; docs/performance.md says what they hold.
published = $(if $(PUBLISHED),--published $(PUBLISHED)/$(1).py)

bench: setup
	$(BIN)/python benchmarks/loss.py $(call published,generator_bp_trainer)
	$(BIN)/python benchmarks/training.py $(call published,generator_bp_trainer)
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/batching.py
	$(BIN)/python benchmarks/packing.py
	$(BIN)/python benchmarks/corpus.py
	$(BIN)/python benchmarks/use.py
	$(BIN)/python benchmarks/shards.py $(call published,generanno_load_data)
	$(BIN)/python benchmarks/tokens.py $(call published,prot2prop_tokenize_data)
	$(BIN)/python benchmarks/locate.py
	$(BIN)/python benchmarks/scaling.py
	$(if $(DATA),set -e; for name in genes properties locate; do $(BIN)/python benchmarks/$$name.py $(DATA); done)

wheel-check: setup
	.ci/wheel
