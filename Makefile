PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal

# NVIDIA's libraries are large, so they come only where there is a driver. ROCm comes from the system.
NVIDIA := $(if $(wildcard /dev/nvidiactl /dev/dxg)$(shell command -v nvidia-smi),cuda)
EXTRAS ?= cpu $(NVIDIA)
RUNTIME := $(patsubst %,$(VENV)/.has-%,$(EXTRAS))

.PHONY: run test test-slow lint format setup
.NOTPARALLEL:

run: $(RUNTIME)
	$(BIN)/hiptune serve $(ARGS)

test: setup
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: setup
	$(PYTEST) -m slow $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

setup: $(RUNTIME) $(VENV)/.has-dev

$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[$*]'
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("hiptune needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv $(VENV)
