PYTHON ?= python3.15
BIN := .venv/bin
UV := .venv-uv/bin/uv
BIOME := npx --yes @biomejs/biome@2.6.13
# uv.lock names no index host, so it is exported with its hashes and installed from the configured index.
EXPORT := $(UV) export --quiet --frozen --python $(PYTHON)
# Plain `uv sync` has another pre-release mode. It therefore looks the locked versions up again, and works too.
LOCK := $(UV) lock --python $(PYTHON) --prerelease disallow

.PHONY: install demo test lint docs wheel lock peers

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install --quiet --disable-pip-version-check 'uv>=0.14'

install: .venv/installed

.venv/installed: pyproject.toml uv.lock | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(EXPORT) --all-extras | $(UV) pip sync --quiet --compile-bytecode --python .venv -
	touch $@

# The core alone, which is a much smaller download than what the tests need.
$(BIN)/sojourn: | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(EXPORT) --no-dev | $(UV) pip sync --quiet --compile-bytecode --python .venv -

demo: $(BIN)/sojourn
	$(BIN)/sojourn demo

# One process per core, each on one thread.
test: install
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: install
	$(LOCK) --check --offline
	$(BIN)/python .ci/strip_lock_hosts.py
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIOME) ci

# Generates three references from the code, and builds the manual in build/site. A broken link fails it.
docs: install
	$(BIN)/python scripts/generate_reference.py docs/reference
	$(BIN)/zensical build --clean --strict

# Quickest after `make test`, whose compiled kernels it reuses.
wheel: install
	$(BIN)/python .ci/check_wheel.py

# Upgrades every dependency to the latest release that the others allow.
lock: | $(UV)
	$(LOCK) --upgrade
	$(PYTHON) .ci/strip_lock_hosts.py || true

peers: .venv-next/installed .venv-stays/installed

# The peers need older libraries, so they run on an older Python.
.venv-%/installed: benchmarks/peers-%.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python 3.11 .venv-$*
	$(UV) pip install --quiet --python .venv-$* -r $<
	touch $@
