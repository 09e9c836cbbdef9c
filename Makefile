PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench chaos simulate tools vendor

demo: .venv/.product
	$(BIN)/runjournal demo

test: .venv/.dev
	$(BIN)/pytest $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ARGS="WORD…" picks parts by name, and ARGS="--scale 0.01" only checks that they work. Needs npm and `make tools`.
bench: .venv/.dev benchmarks/.venv/.peers benchmarks/node_modules/.peers
	$(BIN)/python -m benchmarks $(ARGS)

# Real servers and PostgreSQL under 200 random kills and freezes. ARGS="--faults N --seed N".
chaos: .venv/.dev
	$(BIN)/python -m tests.chaos.soak $(ARGS)

# Real hosts on a fake clock, store and sandbox, under seeded faults. SEEDS=N says how many seeds, SEED=N
# replays one, and ONLY='store write late' injects that fault alone.
simulate: .venv/.dev
	$(BIN)/python -m tests.simulation $(if $(SEEDS),--seeds $(SEEDS)) $(if $(SEED),--seed $(SEED)) \
		$(if $(ONLY),--only '$(ONLY)') $(ARGS)

# The pinned agent CLI and clients that some tests drive, and the React example's and the Worker's packages.
# Needs npm.
tools:
	cd tests/tools && npm install --ignore-scripts --no-package-lock --no-audit --no-fund
	cd examples/react && npm install --ignore-scripts --no-package-lock --no-audit --no-fund
	cd deploy/cloudflare && npm install --ignore-scripts --no-package-lock --no-audit --no-fund

# Copies the console's libraries afresh, at the versions pinned beside them. Needs npm.
vendor:
	sh src/runjournal/server/console/vendor/refresh.sh

.venv/.product: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/.dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/.product

# The peers and the chart's library, kept apart from the product's dependencies.
benchmarks/.venv/.peers: benchmarks/requirements.txt
	$(PYTHON) -m venv benchmarks/.venv
	benchmarks/.venv/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

benchmarks/node_modules/.peers: benchmarks/package.json
	cd benchmarks && npm install --ignore-scripts --no-package-lock --no-audit --no-fund
	touch $@
