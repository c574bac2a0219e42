PYTHON ?= python3
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
QUICK_TESTS := alignment benchmark_cache benchmark_parts benchmark_peers deployed_policies endings families fmu goals \
	devices labels learners log_forms memory method_maths probing rbm real_logs seeding selection \
	sharing step_responses tasks

.PHONY: demo check test test-lowest browser compiler minio lint benchmark benchmark-quick benchmark-gpu

demo: .venv/installed
	$(BIN)/distrl demo

# Lint, and the tests that learn nothing or next to nothing.
check: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(addprefix tests/test_,$(addsuffix .py,$(QUICK_TESTS)))

test: .venv/installed-dev browser compiler minio
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# A wheel, beside the oldest libraries that pyproject.toml allows, and away from the checkout's code.
test-lowest: .venv-lowest/installed
	.venv-lowest/bin/pip install --quiet --no-deps --force-reinstall .
	.venv-lowest/bin/pytest --numprocesses 2 --override-ini pythonpath= --import-mode append \
		tests/test_installed.py tests/test_release.py

# The report's pages are tested in Debian's Chromium.
browser:
	command -v chromium >/dev/null || { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq chromium; }

# The exported C is compiled and run.
compiler:
	command -v gcc >/dev/null || { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq gcc libc6-dev; }

# Buckets are tested against a real server, on loopback.
minio: .venv/minio/bin/minio

.venv/minio/bin/minio:
	command -v micromamba >/dev/null || { echo "Install micromamba, or put minio at $@." >&2; false; }
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv/minio --override-channels --channel conda-forge minio-server

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed-dev compiler minio
	$(PIP) --editable '.[plants]'
	$(BIN)/python -m benchmarks

benchmark-quick: .venv/installed-dev
	$(BIN)/python -m benchmarks --quick

benchmark-gpu: .venv/installed
	$(BIN)/python -m benchmarks.gpu

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) torch==2.13.0
	$(PIP) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[dev]'
	touch $@

.venv-lowest/installed: pyproject.toml
	$(PYTHON) -m venv .venv-lowest
	sed -n '/^dependencies/,/^]/s/^ *"\([a-z0-9-]*\)>=\([0-9.]*\)",/\1==\2/p' pyproject.toml > .venv-lowest/lowest.txt
	.venv-lowest/bin/pip install --quiet --no-compile --constraint .venv-lowest/lowest.txt \
		. hypothesis onnxruntime pytest pytest-timeout pytest-xdist
	touch $@
