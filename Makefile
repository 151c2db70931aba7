# Any Python bootstraps uv. uv then selects the interpreter named in .python-version.
PYTHON ?= python3
DATA ?= ../shared/data
BUILD ?= build
DEMO ?= $(BUILD)/demo
PORT ?= 3000

PYTHON_VERSION := $(shell cat .python-version)
UV := .venv-uv/bin/uv
BIN := .venv/bin
INSTALLED := .venv/.installed
EXAMPLES := $(patsubst examples/%/study.toml,%,$(wildcard examples/*/study.toml))
PEERS := $(patsubst benchmarks/peers/%.txt,.venv-peers/%/.installed,$(wildcard benchmarks/peers/*.txt))
BENCHMARKS ?= warehouse embedding ward clusters_scale rewards_speed counterfactual_series \
	counterfactual_meters severity_speed interfaces

# Without bytecode, every process compiles the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo ui test test-all test-unit lint lint-python lint-sql lint-types examples bench clean

install: $(INSTALLED)

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/python -m pip install --quiet --disable-pip-version-check 'uv>=0.14'

$(INSTALLED): pyproject.toml uv.lock .python-version | $(UV)
	@$(UV) python find --quiet $(PYTHON_VERSION) >/dev/null 2>&1 || { echo "Meterhouse needs Python \
	$(PYTHON_VERSION). Install it with: $(UV) python install $(PYTHON_VERSION)" >&2; exit 2; }
	$(UV) sync --quiet --frozen --all-extras --python $(PYTHON_VERSION)
	touch $@

demo: install
	$(BIN)/meterhouse demo "$(DEMO)"

ui: install
	@test -f "$(DEMO)/study.toml" || $(BIN)/meterhouse demo "$(DEMO)"
	$(BIN)/meterhouse ui "$(DEMO)" --workspace workspace.yaml --port $(PORT)

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test-all: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-unit: install
	$(BIN)/pytest tests/unit

lint: lint-types lint-python lint-sql

lint-python: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

lint-types: install
	$(BIN)/mypy

lint-sql: install
	$(BIN)/sqlfluff lint dbt_project/models dbt_project/tests

examples: $(addprefix example-,$(EXAMPLES))

example-%: install
	@test -d "$(DATA)/$*" || { echo "$(DATA)/$* is missing: pass DATA=<the data directory>"; exit 2; }
	mkdir -p "$(BUILD)/$*"
	cp examples/$*/* "$(BUILD)/$*/"
	ln -sfn "$$(cd "$(DATA)" && pwd)" "$(BUILD)/$*/data"
	$(BIN)/meterhouse run "$(BUILD)/$*"

.venv-peers/%/.installed: benchmarks/peers/%.txt | $(INSTALLED)
	$(UV) venv --quiet --clear --python $(BIN)/python $(@D)
	$(UV) pip install --quiet --no-config --python $(@D) --requirements $<
	touch $@

bench: install $(PEERS)
	@set -e; for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python -m benchmarks.$$name; done

clean:
	rm -rf build
