PYTHON ?= python3
BIN := .venv/bin
# A user-level python3 kernel would otherwise win over the environment's.
export JUPYTER_PREFER_ENV_PATH = 1

.PHONY: setup lm test lint lab notebooks

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("genolib needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[lab,test]'
	touch $@

lm: setup
	$(BIN)/papermill notebooks/02_train_lm.ipynb out.ipynb -f params/lm.yaml

test: setup
	$(BIN)/pytest --nbval --nbval-current-env tests notebooks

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
