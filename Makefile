# `make up` and `make test` set up everything that they need, starting from Python 3.
BIN := .venv/bin
UV := $(shell command -v uv || echo .uv/bin/uv)
FUZZ_SECONDS ?= 180
CONTROLLER := components/mlyard/controller
RECONCILER := components/mlyard/reconciler
PYTHON ?= >=3.11.4

.PHONY: not-under-sudo install up test check test-api test-cluster acceptance benchmark fuzz docs lock pins

install: .venv/.installed  ## Put mlyard and the tools for its development into .venv

up: not-under-sudo .venv/.mlyard  ## Start the sandbox, and make the local stack match the files
	@$(BIN)/mlyard up

test: .venv/.installed  ## The tests that need only PyPI, and no root
	$(BIN)/pytest

check: .venv/.installed  ## Lint, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test-api: .venv/.installed  ## The controller on a real etcd and API server, with no kubelet; needs no root
	$(BIN)/pytest tests/offline/controller tests/api --real-api -m "not long" --durations=5

test-cluster: .venv/.installed  ## The real engine on a sandbox of the tests' own; needs root
	$(BIN)/pytest tests/cluster -m "not long" --verbose --durations=10

acceptance: .venv/.installed  ## The long tests
	$(BIN)/pytest tests/offline/controller tests/api --real-api -m long --verbose --capture=no
	$(BIN)/python tests/mutate.py
	$(BIN)/pytest tests/cluster -m long --verbose --durations=10
	$(BIN)/pytest tests/acceptance --verbose --durations=10

benchmark: .venv/.installed  ## The figures in docs/benchmarks.md
	$(BIN)/python benchmarks/offline.py
	$(BIN)/python benchmarks/scale.py
	PYTHONPATH=tests $(BIN)/python benchmarks/following.py
	$(BIN)/python benchmarks/runs.py
	PYTHONPATH=tests $(BIN)/python benchmarks/controller.py
	PYTHONPATH=tests $(BIN)/python benchmarks/serving.py
	$(BIN)/python benchmarks/large_project.py
	$(BIN)/python benchmarks/pages.py
	$(BIN)/python benchmarks/load.py
	$(BIN)/python benchmarks/llm_load.py
	PYTHONPATH=tests $(BIN)/python benchmarks/verdicts.py
	$(BIN)/python benchmarks/search.py $(TABLES)
	$(BIN)/python benchmarks/up.py

fuzz: .venv/.installed  ## The parsers, for FUZZ_SECONDS each
	for target in specs quantities zapps scripts; do $(BIN)/python tests/fuzz.py $$target $(FUZZ_SECONDS) || exit; done

docs: .venv/.installed  ## What is generated from the models and the commands
	$(BIN)/mlyard schema --write
	$(BIN)/python -m mlyard.render.structural_schemas
	$(BIN)/python docs/reference.py

lock: | $(UV)  ## Update the locks after editing pyproject.toml or a requirements.in
	$(UV) pip compile --quiet --universal --python-version 3.11.4 --no-header --no-annotate \
		--extra dev pyproject.toml --output-file requirements.lock
	$(UV) pip compile --quiet --python-version 3.11 --python-platform linux --no-header --no-annotate \
		--constraints requirements.lock $(CONTROLLER)/requirements.in --output-file $(CONTROLLER)/requirements.txt
	$(UV) pip compile --quiet --python-version 3.11.4 --python-platform linux --no-header --no-annotate \
		--constraints requirements.lock pyproject.toml $(RECONCILER)/requirements.in --output-file $(RECONCILER)/requirements.txt

pins: .venv/.installed  ## Pin the checksums of the tools' releases, after editing tools/catalog.py; needs the internet
	$(BIN)/python -m mlyard.tools.pin_checksums

not-under-sudo:
	@test -z "$$SUDO_USER" || test "$$(id -u)" != 0 \
		|| echo "warning: under sudo, this checkout gets root's files. Plain \`make up\` calls sudo for the sandbox alone." >&2

# Bytecode is compiled here because a machine may forbid writing it later, and every command would then start slowly.
.venv/.mlyard: pyproject.toml requirements.lock | $(UV)
	@echo "Installing mlyard into .venv ..." >&2
	@$(UV) venv --quiet --allow-existing --python '$(PYTHON)' .venv
	@$(UV) pip install --quiet --python .venv --compile-bytecode --constraints requirements.lock --editable .
	@$(BIN)/python -m compileall -q components
	@touch $@

# `make up` does without these, which are most of the download.
.venv/.installed: .venv/.mlyard | $(UV)
	@echo "Installing the tools for development into .venv ..." >&2
	@$(UV) pip sync --quiet --python .venv --compile-bytecode requirements.lock
	@$(UV) pip install --quiet --python .venv --no-deps --editable .
	@touch $@

.uv/bin/uv:
	@echo "Installing uv into .uv ..." >&2
	@PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check --target .uv 'uv>=0.9' \
		|| { echo "Install uv (https://docs.astral.sh/uv/) or pip, then run this again." >&2; exit 1; }
