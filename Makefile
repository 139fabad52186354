# Each target installs what it needs into $(VENV), the first time and when pyproject.toml changes.
# ARGS goes to the command, as in `make test ARGS="-k shuffle"` or `make bench ARGS="fit tiny"`.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# For ci/gpu: what a machine that has CuPy, PyTorch, JAX and pytest is still likely to lack.
WHEELS ?= array-api-compat array-api-strict execnet platformdirs pytest-xdist tqdm

# `ARGS=-n0` runs the tests in one process.
WORKERS := --numprocesses auto --maxprocesses 8 --dist worksteal
CUPY_VENV ?= $(VENV)-cupy
CUPY_TESTS = -m pytest -m gpu --require-gpu -q $(ARGS)
# The engine, its threads and cache, Ctrl-C and saving. Of the slow tests, only those about the system.
WINE_TESTS := tests/engines tests/io/test_atomic.py tests/io/test_checkpoints.py \
	tests/io/test_format_1.py tests/io/test_saving.py tests/test_engine_choice.py \
	tests/test_interrupts.py tests/test_platforms.py tests/test_pool.py tests/test_process.py \
	tests/training/test_fit.py -k "not slow or test_platforms or test_process"

.PHONY: demo test test-slow test-wine test-cupy test-sm75 test-sm90 lint bench docs peers nvrtc wheels

demo: $(VENV)/examples.installed
	$(BIN)/python examples/digits.py

test: $(VENV)/test.installed
	$(BIN)/python -m pytest $(WORKERS) -m "not slow and not gpu" $(ARGS)

test-slow: $(VENV)/test.installed
	$(BIN)/python -m pytest $(WORKERS) -m "slow and not gpu" $(ARGS)

test-wine:
	ci/wine -m pytest $(WORKERS) -q -m "not gpu" $(or $(ARGS),$(WINE_TESTS))

test-cupy: $(CUPY_VENV)/installed
	if $(CUPY_VENV)/bin/python -m tests.card --has-gpu; then $(CUPY_VENV)/bin/python $(CUPY_TESTS); \
	else $(MAKE) --jobs=2 --keep-going --output-sync test-sm75 test-sm90; fi

test-sm75 test-sm90: test-sm%: $(CUPY_VENV)/installed
	$(CUPY_VENV)/bin/python -m tests.card --sm $* $(CUPY_TESTS)

lint: $(VENV)/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

bench: peers
	$(BIN)/python -m benchmarks $(ARGS)

docs: $(VENV)/examples.installed
	$(BIN)/python -m docs.reference > docs/api.md
	$(BIN)/python -m benchmarks.chart

peers: $(VENV)/peers.installed

nvrtc: $(VENV)/nvrtc.installed

wheels: $(VENV)/pip.ready
	rm -rf .wheels
	$(BIN)/python -m pip download --quiet --no-deps --only-binary=:all: --dest .wheels $(ARGS) $(WHEELS)

$(VENV)/%.installed: pyproject.toml $(VENV)/pip.ready
	$(BIN)/python -m pip install --quiet --editable . --group $*
	@touch $@

# It holds only CuPy and CUDA's libraries, and sees all of $(VENV) behind them.
$(CUPY_VENV)/installed: $(VENV)/test.installed
	$(BIN)/python -m venv --without-pip $(CUPY_VENV)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$($(CUPY_VENV)/bin/python -c 'import site; print(site.getsitepackages()[0])')/behind.pth"
	$(CUPY_VENV)/bin/python -m pip install --quiet --group cupy
	@touch $@

# pip has read dependency groups since 25.1.
$(VENV)/pip.ready:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("xpmlp needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	@touch $@
