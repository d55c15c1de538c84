PYTHON ?= python3
BIN := .venv/bin
PYTEST_FLAGS ?=

.PHONY: setup demo test lint bench lock

setup: .venv/.ready

.venv/.ready: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit("edgedeploy needs Python 3.11 or newer: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$$(grep -o '^uv==[0-9.]*' requirements.lock)"
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --require-hashes -r requirements.lock
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --no-build-isolation --editable .
	$(BIN)/python -m compileall -q edgedeploy backends targets
	@touch $@

demo: setup
	$(BIN)/python recipes/denorm/make_model.py
	$(BIN)/edgedeploy build recipes/denorm/recipe.yaml --target myriad --target trt
	$(BIN)/edgedeploy run build/denorm/myriad --inputs build/denorm/myriad/samples/0.npz
	$(BIN)/edgedeploy compare recipes/denorm/recipe.yaml --html build/denorm/compare.html

# Each core has a worker of its own, against which the idle threads of OpenBLAS and OpenMP would spin.
# malloc keeps what is freed, in huge pages, or each new tensor costs a page fault for every 4 kB.
MALLOC := glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.trim_threshold=0x40000000
test: export GLIBC_TUNABLES := $(MALLOC):glibc.malloc.top_pad=0x4000000:glibc.malloc.hugetlb=1
test: setup
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --dist loadfile --no-loadscope-reorder $(PYTEST_FLAGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: setup
	$(BIN)/python -m benchmarks

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-annotate \
		--custom-compile-command 'make lock' --output-file requirements.lock \
		--extra tensorflow --extra rtx --extra oak --extra blobconverter --extra video --extra serve --extra dev pyproject.toml
