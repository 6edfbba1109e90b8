PYTHON ?= python$(shell cat .python-version)
VENV := .venv
ARGS ?= --task=tise3d

.PHONY: run test lint

run: $(VENV)/installed
	$(VENV)/bin/python -m sibcl_tf.main $(ARGS)

test: $(VENV)/installed
	$(VENV)/bin/python -m pytest

lint: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-logo

$(VENV)/installed: setup.cfg .python-version
	$(PYTHON) -m venv --clear $(VENV)
	$(VENV)/bin/python -m pip install --editable '.[dev]'
	touch $@
