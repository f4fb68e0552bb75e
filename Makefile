# Every target installs what it needs into .venv, at the versions in constraints.txt.
# Needs Python 3.11 to 3.14, and Java 17 or newer for the local Kafka.

PYTHON ?= python3
# `make test EXTRAS=dev,nn` also installs torch, and so runs the tests of the networks.
EXTRAS ?= dev
# More arguments for the demo, pytest or the benchmark: `make bench ARGS="--events 300000"`.
ARGS ?=
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint kernels soak bench constraints
.PRECIOUS: .venv/with-%

demo: .venv/installed
	$(BIN)/willbuy demo $(ARGS)

# Three processes even on two cores: many tests spend their time waiting for Kafka.
test: .venv/with-$(EXTRAS)
	$(MAKE) --jobs 2 lint kernels
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

lint: .venv/with-$(EXTRAS)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

kernels: .venv/with-$(EXTRAS)
	$(BIN)/python -m tests.compile_kernels

soak: kernels
	$(BIN)/pytest --numprocesses 3 -m soak $(ARGS)

bench: .venv/with-bench
	$(BIN)/python -m benchmarks.throughput $(ARGS)

# After a change to the dependencies. Pins that still fit are kept; ARGS=--upgrade moves them.
constraints: | $(BIN)/pip
	$(INSTALL) uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file constraints.txt $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("willbuy needs Python 3.11 to 3.14. Name one: make PYTHON=python3.12")'
	@[ "$$(uname -sm)" != "Darwin x86_64" ] || { echo "willbuy needs Numba, which has no wheels for Intel Macs. Use Linux, or Docker."; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing willbuy into .venv"
	$(INSTALL) --editable .
	@touch $@

.venv/with-%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing willbuy[$*] into .venv"
	$(INSTALL) --editable '.[$*]'
	@touch $@
