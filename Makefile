PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
TORCH := $(shell grep ^torch== constraints.txt)
COMMAND_TESTS := tests/firmware tests/workflows

.PHONY: demo test test-commands test-parts lint

demo: $(VENV)/.plain
	$(BIN)/servoloop demo

# The tests of whole commands mostly wait for real time to pass, so the others run beside them.
# The package is compiled first: where PYTHONDONTWRITEBYTECODE is set, each process would compile it again.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q servoloop
	$(MAKE) --jobs=2 --keep-going --output-sync --no-print-directory test-commands test-parts

test-commands: $(VENV)/.dev
	$(BIN)/pytest -q --durations=10 $(COMMAND_TESTS)

test-parts: $(VENV)/.dev
	$(BIN)/pytest -q --durations=10 $(COMMAND_TESTS:%=--ignore=%)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# On Linux, PyPI's torch brings 3 GB of CUDA. Only torch is asked of the other index, so one that cannot be reached
# is tried just twice. Should this step fail, the next one installs torch with pip's usual patience.
$(VENV)/.torch: constraints.txt | $(BIN)/pip
	-$(BIN)/pip install -q $(TORCH) --no-deps --retries 1 --timeout 10 --extra-index-url $(TORCH_INDEX)
	touch $@

$(VENV)/.plain: pyproject.toml $(VENV)/.torch
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/.dev: pyproject.toml $(VENV)/.torch
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@
