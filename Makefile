PYTHON ?= python3
BIN := .venv/bin
# uv gets the Python that .python-version names. Where there is no uv, pip fetches one into .uv.
UV ?= $(or $(shell command -v uv),.uv/bin/uv)
COMPILE := $(BIN)/uv pip compile --quiet --universal --no-header --no-annotate

# Each Ray worker is a new process, which without bytecode would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint install pins

demo: install
	$(BIN)/nersys demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: .venv/installed

# Pins every library at its latest release that resolves, for the full install and for the light ones.
pins:
	$(COMPILE) pyproject.toml --all-extras --group cuda --upgrade --output-file constraints.txt
	for group in predict serve; do \
	  { echo .; $(COMPILE) --group $$group --constraints constraints.txt; } > requirements/$$group.txt || exit; \
	done

# Outside the checkout, where pyenv would obey .python-version and might find no Python.
.uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet --constraint constraints.txt uv

.venv/created: .python-version | $(UV)
	$(UV) venv --clear --seed .venv
	touch $@

.venv/installed: .venv/created pyproject.toml constraints.txt
	$(UV) pip install --python .venv --compile-bytecode --constraints constraints.txt --editable '.[dev]'
	touch $@
