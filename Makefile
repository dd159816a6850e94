PYTHON ?= python3
MARKS ?= not slow
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt
IS_RECENT := import sys; sys.exit(sys.version_info < (3, 11))

.PHONY: demo test lint docs bench gpu pins

demo: $(VENV)/installed  ## Train on DoorKey, then record the agent
	$(BIN)/scoutrl train algo=ppo env=MiniGrid-DoorKey-8x8-v0 run_dir=runs/demo
	$(BIN)/scoutrl eval run=runs/demo video=runs/demo/agent.gif video_episodes=5 episodes=5
	@echo "Watch runs/demo/agent.gif; the learning curve is runs/demo/curve.png."

test: $(VENV)/installed-dev  ## The tests, with a simulated GPU if there is none; MARKS= adds the slow ones
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal -m "$(MARKS)"

lint: $(VENV)/installed-dev  ## Style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	.ci/typecheck

docs: $(VENV)/installed-docs  ## Write the manual's generated pages, and build its site into build/site
	$(BIN)/python docs/tools/generate.py
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

bench: $(VENV)/installed-peers  ## The speed suite, with every peer
	$(BIN)/scoutrl bench suite=speed size=full

gpu: $(VENV)/installed-dev  ## Everything that needs a GPU: its benchmarks, then its tests
	PYTHON=$(BIN)/python .ci/gpu

pins: | $(VENV)/created  ## Bring constraints.txt up to date with pyproject.toml; UV_OPTIONS=--upgrade renews all
	$(INSTALL) --quiet uv
	$(BIN)/python .ci/pins.py write $(UV_OPTIONS)
	$(BIN)/python .ci/pins.py check

$(VENV)/created:
	@$(BIN)/python -c 'import pip; $(IS_RECENT)' 2>/dev/null || { \
	  $(PYTHON) -c '$(IS_RECENT)' && $(PYTHON) -m venv --clear $(VENV); } || { \
	  echo "Scout RL needs Python 3.11 or later, with venv. Name one, as in: make PYTHON=python3.12"; exit 1; }
	touch $@

$(VENV)/installed: pyproject.toml constraints.txt | $(VENV)/created
	@echo "Installing into $(VENV). On Linux this downloads 3 GB; docs/getting-started/install.md has a smaller way."
	$(INSTALL) --editable ".$(if $(shell command -v nvidia-smi),[cuda])"
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(INSTALL) --editable ".[$*]"
	touch $@
