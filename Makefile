PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint docs bench gpu

demo: $(VENV)/installed  ## Train on DoorKey, then record the agent
	$(BIN)/scoutrl train algo=ppo env=MiniGrid-DoorKey-8x8-v0 run_dir=runs/demo
	$(BIN)/scoutrl eval run=runs/demo video=runs/demo/agent.gif video_episodes=5 episodes=5
	@echo "Watch runs/demo/agent.gif; the learning curve is runs/demo/curve.png."

test: $(VENV)/installed-dev  ## The tests; those that need a GPU are skipped without one
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4

lint: $(VENV)/installed-dev  ## Style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	.ci/typecheck

docs: $(VENV)/installed  ## Write the manual's tables of settings again
	$(BIN)/python docs/settings_tables.py

bench: $(VENV)/installed-peers  ## The speed suite, with every peer
	$(BIN)/scoutrl bench suite=speed size=full

gpu: $(VENV)/installed-dev  ## Everything that needs a GPU: its tests, then its benchmarks
	.ci/gpu $(BIN)/python

$(VENV)/installed: setup.cfg constraints.txt
	$(BIN)/python -c 'import pip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	  || $(PYTHON) -m venv --clear $(VENV)
	@echo "Installing into $(VENV). The first time, this takes a few minutes."
	$(INSTALL) --editable ".$(if $(shell command -v nvidia-smi),[cuda])"
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(INSTALL) --editable ".[$*]"
	touch $@
