"""d3rlpy's IQL or TD3+BC on a dataset from `scoutrl collect`, with the settings of one of our runs.

d3rlpy pins another Gymnasium, so this file imports nothing of Scout RL and runs in an environment of its own:

    python -m venv peer && peer/bin/pip install torch==2.13.0 d3rlpy==2.8.1 pyyaml "gymnasium[mujoco]"
    peer/bin/python -P benchmarks/peers/d3rlpy_run.py runs/NAME/config.yaml

It prints one line of JSON.
"""

import argparse
import importlib
import json
import math
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
import numpy as np
import torch
import yaml

_EPISODES_AT_ONCE = 10
_UNTIMED_UPDATES = 50


def read_episodes(d3rlpy: Any, folder: Path) -> tuple[list[Any], float]:
    """The episodes, and the root mean square of their rewards."""
    episodes, rewards = [], []
    with h5py.File(folder / "data" / "main_data.hdf5") as file:
        for group in file.values():
            obs, actions, reward = (
                np.asarray(group[key], np.float32) for key in ("observations", "actions", "rewards")
            )
            rewards.append(reward)
            terminated = bool(group["terminations"][-1])
            if terminated:
                obs = obs[:-1]
            else:  # d3rlpy takes the last row of such an episode as a successor only
                actions, reward = np.concatenate([actions, actions[-1:]]), np.append(reward, np.float32(0))
            episodes.append(d3rlpy.dataset.Episode(obs, actions, reward[:, None], terminated))
    return episodes, float(np.sqrt(np.mean(np.square(np.concatenate(rewards), dtype=np.float64))))


def build(d3rlpy: Any, run: dict[str, Any], reward_size: float) -> Any:
    algo = run["algo"]
    network = d3rlpy.models.VectorEncoderFactory(algo["hidden"], algo["activation"])
    factor = algo["reward_scale"] / (reward_size if algo["normalize_reward"] else 1)
    shared = {key: algo[key] for key in ("batch_size", "gamma", "tau")} | {
        "actor_learning_rate": algo["lr"],
        "critic_learning_rate": algo["lr"],
        "actor_encoder_factory": network,
        "critic_encoder_factory": network,
        "observation_scaler": d3rlpy.preprocessing.StandardObservationScaler()
        if algo["normalize_obs"]
        else None,
        "reward_scaler": d3rlpy.preprocessing.MultiplyRewardScaler(factor),
    }
    if algo["name"] == "td3_bc":
        return d3rlpy.algos.TD3PlusBCConfig(
            **shared,
            alpha=algo["value_weight"],
            target_smoothing_sigma=algo["target_noise"],
            target_smoothing_clip=algo["target_noise_clip"],
            update_actor_interval=algo["actor_every"],
        ).create("cpu")
    if algo["name"] != "iql":
        raise SystemExit(f"The run is of {algo['name']}, but only iql and td3_bc have a peer here.")
    cosine = d3rlpy.optimizers.CosineAnnealingLRFactory(run["steps"], algo["final_lr_fraction"] * algo["lr"])
    return d3rlpy.algos.IQLConfig(
        **shared,
        value_encoder_factory=network,
        actor_optim_factory=d3rlpy.optimizers.AdamFactory(lr_scheduler_factory=cosine),
        expectile=algo["expectile"],
        weight_temp=algo["beta"],
        max_weight=algo["max_weight"],
    ).create("cpu")


def greedy_returns(learner: Any, env_id: str, episodes: int) -> list[float]:
    """For tasks whose actions lie in [-1, 1], as d3rlpy's do."""
    envs, returns = gym.make_vec(env_id, _EPISODES_AT_ONCE, vectorization_mode="sync"), []
    for first in range(0, episodes, _EPISODES_AT_ONCE):
        obs, _ = envs.reset(seed=first)
        totals, running = np.zeros(_EPISODES_AT_ONCE), np.ones(_EPISODES_AT_ONCE, bool)
        while running.any():
            obs, reward, terminated, truncated, _ = envs.step(learner.predict(np.float32(obs)))
            totals += reward * running
            running &= ~(terminated | truncated)
        returns += totals.tolist()
    return returns[:episodes]


def main() -> None:
    parser = argparse.ArgumentParser(description="Train d3rlpy as a run of Scout RL was trained.")
    parser.add_argument("config", type=Path, help="the run's config.yaml")
    run = yaml.safe_load(parser.parse_args().config.read_text(encoding="utf-8"))
    d3rlpy = importlib.import_module("d3rlpy")
    torch.set_num_threads(1)
    d3rlpy.seed(run["seed"])
    episodes, reward_size = read_episodes(d3rlpy, Path(run["dataset"]))
    learner, times = build(d3rlpy, run, reward_size), {}

    def note_time(_learner: Any, _epoch: int, updates: int) -> None:
        if updates in (_UNTIMED_UPDATES, run["steps"]):
            times[updates] = time.perf_counter()

    learner.fit(
        d3rlpy.dataset.create_infinite_replay_buffer(episodes),
        n_steps=run["steps"],
        n_steps_per_epoch=math.gcd(run["steps"], 1000),  # its bookkeeping slows down within a long epoch
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        callback=note_time,
    )
    returns = greedy_returns(learner, run["env"], run["eval_episodes"])
    result = {key: run[key] for key in ("algo", "env", "dataset", "seed", "steps", "eval_episodes")} | {
        "library": f"d3rlpy {d3rlpy.__version__}",
        "steps_per_second": (run["steps"] - _UNTIMED_UPDATES)
        / (times[run["steps"]] - times[_UNTIMED_UPDATES]),
        "eval_return": float(np.mean(returns)) if returns else None,
        "eval_return_std": float(np.std(returns)) if returns else None,
        "eval_actions": "greedy",
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
