PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs manual bench clean

demo: .venv/installed
	$(BIN)/circumflex train dataset:sonar --target Class --method ranger --resampling cv --holdout 0.25

test: .venv/installed-dev
	$(BIN)/python -m pytest -q -rs -n auto --dist loadfile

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
	rm -rf .venv site

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(BIN)/python -m compileall -q src
	touch $@ .venv/installed
