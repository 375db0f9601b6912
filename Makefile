PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
INSTALL := -m pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt
PIP := $(BIN)/python $(INSTALL)
BENCHMARKS := speed input_speed xrm_speed transcode_speed camera_speed fleet_speed llm_speed stage_speed kernel_speed program_speed plan_speed plan_theory accuracy
TORCH := torch==2.13.0 transformers==5.27.1 onnxscript==0.7.2 diffusers==0.44.0
TVM := apache-tvm==0.27.0.post1 apache-tvm-ffi==0.1.16

# Without compiled files, each start would compile NumPy, pandas and the rest again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test pytest test-browser chromium test-tvm test-torch test-lowest lint benchmark

demo: $(INSTALLED)
	$(BIN)/cyclebed run bert-on-inf2

test: lint pytest

pytest: $(INSTALLED)-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --ignore tests/browser

test-browser: $(INSTALLED)-dev chromium
	$(BIN)/pytest --numprocesses 2 tests/browser

# Only root on Debian has it installed for them.
chromium:
	@command -v chromium >/dev/null \
	|| command -v chromium-browser >/dev/null || command -v google-chrome >/dev/null \
	|| { [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null && apt-get update -qq \
	     && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
	        chromium fonts-dejavu-core >/dev/null; } \
	|| { echo "The browser tests need Chromium or Chrome on PATH." >&2; exit 1; }

# Apache TVM brings LLVM, so it has an environment of its own. `make test` skips this test.
test-tvm: .venv-tvm/installed
	.venv-tvm/bin/pytest tests/runtimes/test_tvm_real.py

# So has PyTorch. `make test` skips these too.
test-torch: .venv-torch/installed
	.venv-torch/bin/pytest tests/models/test_pytorch.py

# With the oldest version that pyproject.toml allows of each dependency, which only uv can choose.
test-lowest: $(BIN)/pip
	$(PIP) uv
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest --resolution lowest-direct \
	    --editable '.[cluster,tables]' $(shell grep -iE '^(pytest|hypothesis|jsonschema|setuptools)' constraints.txt)
	.venv-lowest/bin/pytest --numprocesses auto --maxprocesses 4 --ignore tests/browser

lint: $(INSTALLED)-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(INSTALLED)
	@status=0; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || status=1; done; exit $$status

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "cyclebed needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	touch $@

$(INSTALLED)-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[dev]'
	touch $@ $(INSTALLED)

.venv-tvm/installed: pyproject.toml constraints.txt Makefile
	$(PYTHON) -m venv .venv-tvm
	.venv-tvm/bin/python $(INSTALL) --editable . pytest hypothesis $(TVM)
	touch $@

.venv-torch/installed: pyproject.toml constraints.txt Makefile
	$(PYTHON) -m venv .venv-torch
	.venv-torch/bin/python $(INSTALL) --editable '.[torch]' pytest hypothesis $(TORCH)
	touch $@
