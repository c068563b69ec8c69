# Every target makes the environment that it needs. Choose another Python with PYTHON=PATH.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
ENVS ?= .venvs
EXTRAS := $(abspath $(ENVS))/extras
WHEEL := $(abspath $(ENVS))/installed
INSTALL := -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow test-ray test-extras test-installed lint pins env env-extras env-installed

demo: .venv/.installed
	$(BIN)/automl sweep penguins --target species --time-budget 20

test: env
	$(BIN)/pytest -m "not slow"

test-slow: env
	$(BIN)/pytest -m slow

# The tests marked `ray`, on the oldest Ray that is allowed and on the newest.
test-ray: env
	set -e; for ray in 'ray==2.55.*' 'ray<3'; do \
		rm -rf $(ENVS)/ray; \
		$(BIN)/python -m pip install --quiet --no-deps --target $(ENVS)/ray "$$ray"; \
		PYTHONPATH=$(abspath $(ENVS))/ray $(BIN)/pytest -m ray; \
	done

# The tests of the extras' models, which `make test` skips. Here a skip is a failure.
test-extras: env-extras
	$(EXTRAS)/bin/pytest -k "boosters or catboost or xgboost or pretrained or chronos or sentence" \
		--junitxml $(EXTRAS)/tests.xml
	! grep -q '<skipped' $(EXTRAS)/tests.xml

# A default sweep and a prediction by the command as pip installs it, away from the source.
test-installed: env-installed
	rm -rf $(WHEEL)/run
	cd $(WHEEL) && bin/automl sweep penguins --target species --out run
	cd $(WHEEL) && bin/automl predict run penguins --out run/scored.csv
	cd $(WHEEL) && test -s run/report.html && ! grep ,failed, run/leaderboard.csv
	cd $(WHEEL) && bin/python -c 'import pandas; rows = pandas.read_csv("run/scored.csv"); \
		assert len(rows) == 344 and (rows.prediction == rows.species).mean() > 0.95'

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins the newest versions that pyproject.toml allows. Needs uv.
pins:
	uv pip compile pyproject.toml --extra dev --universal --python-version $(PYTHON_VERSION) \
		--upgrade --no-annotate --no-header --quiet --output-file constraints.txt

env: .venv/.installed-dev

env-extras: $(EXTRAS)/.installed

env-installed: | $(WHEEL)/bin/python
	$(WHEEL)/bin/python $(INSTALL) .

%/bin/python:
	$(PYTHON) -m venv $*

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable ".[dev]"
	touch $@ .venv/.installed

$(EXTRAS)/.installed: pyproject.toml constraints.txt | $(EXTRAS)/bin/python
	$(EXTRAS)/bin/python $(INSTALL) --editable ".[dev,boosters,pretrained,text]"
	touch $@
