PYTHON ?= python3
BIN := .venv/bin
OLDEST := .venv-oldest

.PHONY: demo app test test-quick test-oldest test-oldest-quick lint docs manual bench clean

demo: .venv/installed
	$(BIN)/circumflex train dataset:sonar --target Class --method ranger --resampling cv --holdout 0.25

app: .venv/installed-serve
	$(BIN)/circumflex app

test: .venv/installed-dev
	$(BIN)/python -m pytest -q -rs -n auto --dist loadfile

# About a minute, once the kernels are compiled.
test-quick: .venv/installed-dev
	$(BIN)/python -m pytest -q -n auto --dist loadfile src tests/reference tests/core tests/cli \
	    tests/engine/test_composing.py tests/engine/test_extending.py tests/formula \
	    tests/tables/test_reading.py tests/workflows/test_train.py \
	    tests/workflows/test_printed_scores.py

# With the lowest version of each dependency that pyproject.toml allows.
test-oldest: $(OLDEST)/installed
	$(OLDEST)/bin/python -m pytest -q -rs -n auto --dist loadfile

test-oldest-quick: $(OLDEST)/installed
	$(OLDEST)/bin/python -m pytest -q tests/test_installation.py tests/tables/test_faults.py \
	    tests/cli/test_predict.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/zensical build --strict

manual: .venv/installed-dev
	$(BIN)/python -m tools.methods
	$(BIN)/python -m tools.walkthroughs

bench: .venv/installed
	$(BIN)/python -m benchmarks.peers $(WORKLOADS)

clean:
	rm -rf .venv $(OLDEST) site .cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/installed-serve: .venv/installed
	$(BIN)/python -m pip install --quiet --editable ".[serve]"
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(BIN)/python -m compileall -q src
	touch .venv/installed .venv/installed-serve $@

$(OLDEST)/installed: pyproject.toml constraints.txt | .venv/installed-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct \
	    --constraint constraints.txt --editable ".[test]"
	touch $@
