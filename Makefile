# Every target sets up .venv first. ARGS adds arguments: make run ARGS="noise=5pct seed=1"
# PYTHON names the interpreter to build it from. Unset, one of the version in .python-version is found or downloaded.
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run test bench tables tables-paper lint install

run: $(INSTALLED)
	$(BIN)/python train.py $(ARGS)

test: $(INSTALLED)
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.epoch_time $(ARGS)

tables: $(INSTALLED)
	$(BIN)/python train.py table=all recipe=fast hydra.sweep.dir=outputs/fast $(ARGS)

tables-paper: $(INSTALLED)
	$(BIN)/python train.py table=all recipe=paper hydra.sweep.dir=outputs/paper $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt .python-version
	scripts/create-venv .venv "$(PYTHON)"
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable ".[dev]"
	touch $@
