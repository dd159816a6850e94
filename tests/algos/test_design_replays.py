"""Searches by SmolLM2-1.7B-Instruct, replayed with little training."""

import json
from pathlib import Path

import pytest

from scoutrl.algos import PPO, DesignSettings, design_reward
from scoutrl.rewards.llm import ReplayModel

TRANSCRIPTS = Path(__file__).parents[1] / "fixtures" / "v1" / "transcripts"


def replay(name, env, task, folder, steps, config=None, options=None, **settings):
    model = ReplayModel(TRANSCRIPTS / f"{name}.jsonl", strict=False)
    settings = DesignSettings(rounds=1, candidates=4, repairs=1, episodes=4, **settings)
    options = {"video": False, "progress": False, "device": "cpu"} | (options or {})
    design_reward(env, task, model, settings, run_dir=folder, steps=steps, config=config, **options)
    return json.loads((folder / "summary.json").read_text())


def test_the_one_good_program_for_the_cheetah_is_picked_out(tmp_path):
    config = PPO.Config(rollout_steps=25, epochs=4, lr=3e-3, gamma=0.9)
    short = {"env_kwargs": {"max_episode_steps": 100}}
    found = replay(
        "cheetah", "HalfCheetah-v5", "run backwards", tmp_path, 24_000, config, short, fitness="-s.x_velocity"
    )
    assert (found["best"], found["valid_at_once"], found["valid_after_repair"]) == (
        "round 1, candidate 2",
        1,
        2,
    )
    assert found["fitness"] > found["random_fitness"] + 0.5


def test_the_programs_for_crafter_are_judged_as_they_were(tmp_path):
    pytest.importorskip("crafter")
    small = {"env_kwargs": {"observation": "symbolic", "max_episode_steps": 10}, "num_envs": 2}
    config, wood = PPO.Config(rollout_steps=4), "s.achievement_collect_wood"
    found = replay("crafter", "Crafter-v0", "collect wood", tmp_path, 8, config, small, fitness=wood)
    assert (found["candidates"], found["valid_after_repair"]) == (4, 3)
