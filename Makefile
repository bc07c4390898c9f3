BIN := .venv/bin
INSTALLED := .venv/installed
# uv finds or fetches the Python that .python-version names. Where it is not installed, a private copy is.
OWN_UV := build/uv/bin/uv
UV := $(or $(shell command -v uv),$(OWN_UV))

.PHONY: install demo test test-cuda lint wheel docs bench

install: $(INSTALLED)

# From /, so that a version manager's python3 does not look for the Python in .python-version.
$(OWN_UV):
	cd / && python3 -m venv "$(CURDIR)/build/uv"
	build/uv/bin/pip install --quiet uv

$(INSTALLED): pyproject.toml .python-version | $(UV)
	$(BIN)/python -V 2>/dev/null | grep -qF " $$(cat .python-version)." || $(UV) venv --quiet --clear .venv
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[hf,ray]" --group dev
	touch $@

# The untrained head on frames alone, then with optical flow, then trained.
demo: $(INSTALLED)
	$(BIN)/morn-extract --dataset demo
	$(BIN)/morn-eval --features cache/demo.zarr --shot 1 --episodes 2000 --head instant --set prior=frames
	$(BIN)/morn-eval --features cache/demo.zarr --shot 1 --episodes 2000 --head instant
	$(BIN)/morn-train --features cache/demo.zarr --shot 1 --episodes 200 --test-episodes 2000
	$(BIN)/morn-pride report

# One process more than two cores, since several tests mostly wait.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 3 --dist worksteal

# Every command and head on CUDA, against the CPU's result. It skips where there is no CUDA device.
test-cuda: $(INSTALLED)
	OMP_NUM_THREADS=2 $(BIN)/pytest -q --numprocesses 4 --dist worksteal tests/test_cuda.py

# Neither checker follows setuptools' package-dir, so both see the three folders through links.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing/morn
	for part in pipeline heads cli; do ln -sfn ../../../$$part build/typing/morn/$$part; done
	MYPYPATH=build/typing $(BIN)/mypy -p morn
	PYTHONPATH=build/typing $(BIN)/lint-imports --no-cache

wheel: $(INSTALLED) | $(UV)
	rm -rf dist
	$(UV) build --quiet --out-dir dist
	$(BIN)/python .ci/check_wheel.py $(UV) dist/*.whl

docs: $(INSTALLED)
	$(BIN)/python docs/make_api.py

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)
