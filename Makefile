PYTHON ?= python3
WORKERS ?= 5
BIN := .venv/bin
# An editable install links each file, so it is repeated when the list of files changes.
SOURCES := $(shell find models schemas pipeline -type f -not -path '*/__pycache__/*' | sort | cksum | cut -d' ' -f1)
# --quiet twice, or a recent pip prints setuptools' notice about editable installs.
INSTALL := $(BIN)/pip install --quiet --quiet --disable-pip-version-check --config-settings editable_mode=strict --editable

.PHONY: demo test checked kernels soak lint bench install clean

demo: .venv/run-$(SOURCES)
	@$(BIN)/driftline demo $(SOURCE)

# The tests start hundreds of processes, and without cached bytecode each would parse the source again.
kernels test checked soak: export PYTHONDONTWRITEBYTECODE :=
# Each of them would also start OpenBLAS's threads, which keep a core busy while they wait for work.
kernels test checked: export OPENBLAS_NUM_THREADS := 1

kernels: .venv/dev-$(SOURCES)
	$(BIN)/python -m tests.prepare

# More workers than cores, because tests on Kafka mostly wait. A file stays on one worker, with its fixtures.
test: kernels
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder

checked: .venv/dev-$(SOURCES)
	NUMBA_BOUNDSCHECK=1 nice $(BIN)/pytest -m "checked and not soak" $$(grep -rlF mark.checked tests --include '*.py')

soak: .venv/dev-$(SOURCES)
	$(BIN)/pytest -m soak

lint: .venv/dev-$(SOURCES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy -p driftline.models -p driftline.schemas -p driftline.pipeline

# The kernels are compiled first, or the first run of each benchmark would count the compiler's time.
bench: .venv/bench-$(SOURCES) .venv/quix/installed
	$(BIN)/python -m tests.prepare
	QUIX_PYTHON=.venv/quix/bin/python $(BIN)/python -m benchmarks $(ONLY)

install: .venv/run-$(SOURCES)

clean:
	rm -rf .venv build *.egg-info

# The pip that comes with Python 3.11 takes twice as long as a recent one, but works if the upgrade fails.
$(BIN)/pip:
	$(PYTHON) -m venv .venv
	-$(BIN)/pip install --quiet --disable-pip-version-check 'pip>=25.1'

.venv/run-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	@rm -f .venv/run-* && touch $@

# Most of these packages' modules are never imported, so they are compiled to bytecode as they are used.
.venv/dev-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[dev]' --no-compile
	@rm -f .venv/dev-* && touch $@

.venv/bench-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[bench]'
	@rm -f .venv/bench-* && touch $@

# Quix Streams needs an older Kafka client than Driftline does.
.venv/quix/installed: | $(BIN)/pip
	$(PYTHON) -m venv .venv/quix
	.venv/quix/bin/pip install --quiet --disable-pip-version-check quixstreams river fastavro
	@touch $@
