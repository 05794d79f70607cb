# Each target installs what it needs into .venv.
PYTHON ?= python3
VENV ?= .venv
export PUBLIC_DATA ?= ../shared
export BRIDGE_ENV ?= .venv-bridge
export APPTAINER_ENV ?= .venv-apptainer
export NEMO_RELEASES ?= .venv-releases
BIN := $(VENV)/bin
SHELL := bash
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
MAY_INSTALL := $(if $(SUDO),,$(shell command -v apt-get))
# The tests start hundreds of Pythons, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
# More workers than two cores need: many tests wait for Slurm. tests/scheduling.py has the order.
WORKERS ?= 5
PYTEST := $(BIN)/pytest -n $(WORKERS) --dist loadgroup --no-loadscope-reorder
RECIPE_PATH := ["'"'"'](trainer|model|optim|optimizer|peft|data|dataset|ddp)\.[a-z_]+
NO_PATHS_IN := space estimate launch run policy reports search storage tasks

.PHONY: demo quick test test-all releases real-parts lint bench bench-driver bench-verify chaos system-packages

demo: $(VENV)/installed
	$(BIN)/nemo-tune optimize studies/cpu-pretrain.yaml

quick: $(VENV)/installed
	$(PYTEST) -m "not slow and not exhaustive"

test: real-parts
	$(PYTEST) -m "not exhaustive"

test-all: real-parts $(NEMO_RELEASES)/installed
	$(PYTEST)

# The worker on the NeMo of earlier images.
releases: $(NEMO_RELEASES)/installed
	$(PYTEST) tests/frameworks/nemo/worker/test_releases.py

real-parts: $(VENV)/installed
	$(if $(MAY_INSTALL),command -v sbatch chromium pg_lsclusters | wc -l | grep -q 3 || $(MAKE) system-packages)
	$(if $(or $(CI),$(shell command -v micromamba)),$(MAKE) $(BRIDGE_ENV)/installed $(APPTAINER_ENV)/installed)

lint: $(VENV)/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	@# A recipe's paths belong in its framework's folder.
	! grep -rnE --include='*.py' '$(RECIPE_PATH)' $(addprefix nemo_tune/,$(NO_PATHS_IN))

bench: $(VENV)/installed
	$(BIN)/python -m benchmarks.search $(PUBLIC_DATA)/sweeps
	$(BIN)/python -m benchmarks.estimates $(PUBLIC_DATA)/published
	$(BIN)/python -m benchmarks.space $(PUBLIC_DATA)/published/published.csv
	$(BIN)/python -m benchmarks.faults $(PUBLIC_DATA)
	$(BIN)/python -m benchmarks.long_run $(PUBLIC_DATA)/series/step_times.csv

bench-driver: $(VENV)/installed
	$(BIN)/python -m benchmarks.driver

bench-verify: $(VENV)/installed $(BRIDGE_ENV)/installed
	$(BIN)/python -m benchmarks.verify $(BRIDGE_ENV)/bin/python runs/bench-verify

chaos: $(VENV)/installed
	CHAOS_KILLS=50 $(BIN)/pytest tests/run/test_chaos.py

# Slurm, PostgreSQL and Chromium, from Debian. Without them their tests skip.
system-packages:
	$(SUDO) env SANDBOX_SSH=1 tests/sandbox/slurm-sandbox install
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -q postgresql chromium

# torch comes first and alone, so that pip takes a CPU build where its configuration offers one.
$(VENV)/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11) and "NeMo on CPU is pinned for Python 3.11. Run: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e '.[nemo,postgres,gp,dev]'
	touch $@

# Megatron-Bridge needs Python 3.12 and another Megatron. Without micromamba its tests skip.
$(BRIDGE_ENV)/installed: tests/environments/bridge
	tests/environments/bridge $(BRIDGE_ENV)

$(APPTAINER_ENV)/installed: tests/environments/apptainer
	tests/environments/apptainer $(APPTAINER_ENV)

$(NEMO_RELEASES)/installed: tests/environments/nemo-releases $(VENV)/installed
	tests/environments/nemo-releases $(BIN)/python $(NEMO_RELEASES)
