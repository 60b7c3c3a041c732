PYTHON ?= python3
BIN := .venv/bin
# Every pin file is complete, so pip has nothing to resolve.
INSTALL := -m pip install --quiet --no-deps
LLAMA_CPP := llama.cpp=9222=cpu*

# The tests start laneproof thousands of times.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-browser test-engines lint docs clean
.DELETE_ON_ERROR:

DEMO := runs/demo-$(shell date +%Y%m%dT%H%M%S)
EMBEDDED := --python .venv-embedded/bin/python

demo: .venv/ready .venv-embedded/ready
	@echo "\n== 1. The main job: real output, checked and timed"
	$(BIN)/laneproof run --lane small-embedded $(EMBEDDED) --run-dir $(DEMO)/run \
		--task skeleton_status_html --task port_json --repeat 3 --retry-until-pass 5
	@echo "\n== 2. A healthy lane passes: bfloat16 against float32"
	$(BIN)/laneproof compare small-bfloat16 small-embedded $(EMBEDDED) --run-dir $(DEMO)/healthy \
		--probe fidelity_short --max-tokens 12
	@echo "\n== 3. A corrupted lane satisfies the grammar and every validator..."
	$(BIN)/laneproof run --lane small-corrupted $(EMBEDDED) --run-dir $(DEMO)/corrupted \
		--task skeleton_status_html --repeat 2 --warmup-runs 0
	@echo "\n== 4. ...and the audit refuses it"
	$(BIN)/laneproof audit $(DEMO)/corrupted --reference small-embedded $(EMBEDDED); test $$? = 1

test: .venv/ready
	$(BIN)/pytest --numprocesses auto --dist worksteal tests/quick

test-browser: .venv/ready
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/browser

test-engines: .venv/ready .venv-embedded/ready .venv-vllm/ready .venv-llama/ready
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --timeout 900 --durations 10 tests/engines

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy docs/tables.py
	$(BIN)/lint-imports

docs: .venv/ready
	$(BIN)/python docs/tables.py

.venv/ready: requirements/dev.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --requirement $<
	$(BIN)/python $(INSTALL) --no-build-isolation --editable .
	touch $@

# An engine's environment, like a user's, does not have laneproof in it.
.venv-%/ready: requirements/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(INSTALL) --no-compile --requirement $<
	touch $@

.venv-llama/ready:
	@command -v micromamba >/dev/null || { echo "llama.cpp is installed with micromamba, which is not on the PATH"; exit 1; }
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --override-channels --channel conda-forge '$(LLAMA_CPP)'
	touch $@

clean:
	rm -rf .venv .venv-* build dist
