PYTHON ?= python3
BIN := .venv/bin
PACKAGES := envs models actors learners workflows

.PHONY: install demo test lint docs peers bench

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/headrace run hypergrid
	@echo "(after: source .venv/bin/activate)"

# In the order of the folders, so that the long cluster tests do not come last.
test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# mypy finds the headrace namespace through a link to this folder.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/typed && ln -sfn "$(CURDIR)" .venv/typed/headrace
	cd .venv/typed && ../bin/mypy --config-file headrace/pyproject.toml $(PACKAGES:%=-p headrace.%)

docs: install
	$(BIN)/python -c 'from headrace.workflows.reference import markdown; print(markdown(), end="")' > docs/settings.md

peers: .venv-peers/.installed

.venv-peers/.installed: benchmarks/peers/requirements.txt benchmarks/peers/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement benchmarks/peers/requirements.txt
	.venv-peers/bin/pip install --quiet --no-deps --requirement benchmarks/peers/peers.txt
	touch $@

bench: install peers
	$(BIN)/python benchmarks/compare.py $(ONLY)
