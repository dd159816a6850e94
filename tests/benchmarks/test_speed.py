import types

import gymnasium as gym
import numpy as np
import pytest
import torch

from scoutrl.benchmarks.measurements.speed import lead
from scoutrl.benchmarks.measurements.workload import Meter, Trial, Workload
from scoutrl.benchmarks.peers.sb3 import Report, vector_env
from scoutrl.core.rollout.episodes import EpisodeTotals

DOORKEY = "MiniGrid-DoorKey-8x8-v0"


def test_a_task_counts_as_solved_only_on_a_hundred_recent_episodes():
    workload = Workload(kind="solve", env=DOORKEY, target=0.9)
    meter = Meter(Trial(workload=workload, library="sb3", seconds=float("inf")), spawned=0)
    updates = [{"episode_return": mean, "episodes": n} for mean, n in [(1, 10), (0, 90), (1, 60), (0.9, 40)]]
    assert [meter.update(*each) for each in enumerate([{}, *updates])] == [False] * 4 + [True]
    assert meter.result["return"] == pytest.approx(0.95)


def test_a_peers_return_is_estimated_as_ours_is():
    generator, totals, told = np.random.default_rng(0), EpisodeTotals(3, torch.device("cpu")), []
    report, running = Report(lambda steps, estimate: told.append(estimate)), np.zeros((3, 2))
    report.model = types.SimpleNamespace(num_timesteps=1, n_envs=3)
    for _ in range(12):
        for rewards, ended in zip(generator.random((5, 3)), generator.random((5, 3)) < 0.15, strict=True):
            totals.add(torch.tensor(rewards)[None], torch.tensor(ended)[None])
            running += np.stack([rewards, np.ones(3)], 1)
            episodes = [{"episode": {"r": total, "l": length}} for total, length in running]
            report.locals = {
                "infos": [each if end else {} for each, end in zip(episodes, ended, strict=True)]
            }
            report._on_step()
            running[ended] = 0
        report.on_rollout_start()
        ours = {key: value for key, value in totals.take().items() if key != "episode_length"}
        assert told[-1] == pytest.approx(ours)
    assert not told[0] and told[-1]


def test_the_peers_one_hot_input_holds_the_whole_observation():
    vector = vector_env(DOORKEY, 1, {"encoder": "auto", "normalize_obs": False}, seed=0).reset()[0]
    obs, _ = gym.make(DOORKEY).reset(seed=0)
    codes = [part.argmax(-1) for part in np.split(vector[:-4].reshape(7, 7, 20), [11, 17], axis=-1)]
    assert (np.stack(codes, -1) == obs["image"]).all()
    assert (vector[-4:].argmax(), vector.sum()) == (obs["direction"], 148)


def test_the_lead_over_a_peer_that_was_stopped_is_only_a_bound():
    workload, ours = Workload(kind="solve", env=DOORKEY), {"seconds": 2, "solved": True}
    assert lead(workload, ours, {"seconds": 21, "solved": False}) == {"lead of over": 10.5}
    assert lead(workload, ours, {"seconds": 21, "solved": True}) == {"lead": 10.5}
    assert lead(workload, ours | {"solved": False}, {"seconds": 21, "solved": True}) == {}


def test_the_peer_on_envpool_restarts_episodes_within_the_step():
    pytest.importorskip("envpool")
    from scoutrl.benchmarks.peers.envpool_env import PoolVecEnv

    env, endings = PoolVecEnv("CartPole-v1", 3, seed=0), 0
    for _ in range(25):
        obs, rewards, ended, infos = env.step(np.ones(3, int))
        assert (rewards == 1).all() and (abs(obs[ended]) <= 0.05).all()
        for index in ended.nonzero()[0]:
            assert (
                abs(infos[index]["terminal_observation"][2]) > 0.2 and not infos[index]["TimeLimit.truncated"]
            )
            endings += 1
    assert endings >= 6
