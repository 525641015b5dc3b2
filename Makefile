# Any Python starts scripts/run.py. It is looked up outside the checkout, because a pyenv shim fails in a directory whose
# .python-version is not installed.
PYTHON ?= $(shell cd / && python3 -c 'import sys; print(sys.executable)')
RUN := "$(PYTHON)" scripts/run.py

.PHONY: demo test lint speed

demo:
	@$(RUN) uavbench demo

# Each process takes consecutive tests, which share slow fixtures, until it has to help another.
test:
	@$(RUN) pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

lint:
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	.venv/bin/lint-imports

# ONLY="read prepare" runs the benchmarks of those files in tests/speed.
speed:
	$(RUN) pip install --quiet --only-binary=:all: --constraint=constraints.txt --editable=".[speed]"
	$(RUN) tests.speed $(ONLY)
