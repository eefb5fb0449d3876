PYTHON ?= python3
BIN := .venv/bin
# Each worker runs a cluster of its own, and spends most of its time waiting for kubelets.
WORKERS ?= 3
SEEDS ?= 1000

.PHONY: test test-more test-vm unit simulate lint binary demo docs release bench clean

# The clusters' programs outnumber the cores, so their idle threads would only spin.
test test-more: export GOMAXPROCS ?= 1

test: .venv/ready  ## the unit tests, and those on real clusters
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

test-more: .venv/ready  ## other versions and layouts, and the longest scenarios
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m more $(ARGS)

test-vm: .venv/ready  ## IPVS and the conntrack table, on an emulated node
	$(BIN)/pytest -m vm $(ARGS)

unit: .venv/ready  ## the tests that need no cluster and no root
	$(BIN)/pytest -n auto --dist worksteal tests/unit $(ARGS)

simulate: .venv/ready  ## random scenarios, on a cluster in memory
	PYTHONPATH=build $(BIN)/python -m tests.simulator --seeds $(SEEDS) $(ARGS)

lint: .venv/ready  ## ruff, strict mypy and the import order
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

binary: .venv/ready  ## dist/kubectl-kproxy
	$(BIN)/python build/freeze.py

demo: binary  ## the main job on a throwaway cluster; ARGS=--shell opens a shell on it
	PYTHONPATH=build $(BIN)/python -m tests.demo $(ARGS)

docs: .venv/ready  ## the pages and manifests in docs/ that are generated from the code
	$(BIN)/python build/generate_docs.py

release: binary  ## the archive, checksums and krew manifest, in dist/
	$(BIN)/python build/release.py $(ARGS)

bench: binary  ## the binary against kubectl by hand
	PYTHONPATH=build $(BIN)/python -m tests.bench $(ARGS)

clean:
	rm -rf .venv dist

.venv/ready: pyproject.toml
	$(PYTHON) build/make_venv.py .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
