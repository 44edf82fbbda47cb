PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
# Two files at a time. Threads that spin while they wait would take the other one's core.
PYTEST := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses=2 --dist=loadfile
INSTALLED := $(VENV)/.installed

.PHONY: install demo benchmark head stop image compose-up compose-down test test-slow lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/python jobs/pgcc.py --recipe quick --set phase_one.steps=160 --set phase_two.steps=60

benchmark: install
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[peers]'
	$(BIN)/python benchmarks/performance.py build/benchmark --page docs/performance.md

head: install
	$(BIN)/cytoray head --mlflow

stop: install
	$(BIN)/cytoray head --stop

image:
	docker build --file infra/Dockerfile --tag cytoray:0.1.0 .

infra/.env:
	umask 077; for name in RAY_AUTH_TOKEN MLFLOW_PASSWORD MLFLOW_SECRET POSTGRES_PASSWORD S3_SECRET S3_SIGNING_KEY; do \
		echo "$$name=$$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"; \
	done > $@

compose-up: image infra/.env
	docker compose --file infra/compose.yaml up --detach

compose-down:
	docker compose --file infra/compose.yaml down

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
