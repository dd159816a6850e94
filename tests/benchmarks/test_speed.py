import gymnasium as gym
import numpy as np
import pytest

from scoutrl.benchmarks.peers import vector_env
from scoutrl.benchmarks.speed import markdown_table
from scoutrl.benchmarks.trial import Meter, Trial
from scoutrl.benchmarks.workloads import DOORKEY, Workload


def test_a_task_counts_as_solved_only_on_a_hundred_recent_episodes():
    workload = Workload(name="", kind="solve", env=DOORKEY, target=0.9)
    meter = Meter(Trial(workload=workload, library="sb3", seconds=float("inf")), spawned=0)
    updates = [(1.0, 10), (0.0, 90), (1.0, 60), (0.9, 40)]
    assert [meter.update(step, *update) for step, update in enumerate(updates)] == [False, False, False, True]
    assert meter.result["return"] == pytest.approx(0.96)


def test_the_peers_one_hot_input_holds_the_whole_observation():
    vector = vector_env(DOORKEY, 1, {"encoder": "auto", "normalize_obs": False}, seed=0).reset()[0]
    obs, _ = gym.make(DOORKEY).reset(seed=0)
    codes = [part.argmax(-1) for part in np.split(vector[:-4].reshape(7, 7, 20), [11, 17], axis=-1)]
    assert (np.stack(codes, -1) == obs["image"]).all()
    assert (vector[-4:].argmax(), vector.sum()) == (obs["direction"], 148)


def test_the_table_marks_a_peer_that_was_stopped_or_failed():
    solve = {"workload": "w", "kind": "solve", "steps": 9, "return": 0.5}
    rows = [
        solve | {"library": "scoutrl", "seconds": 2, "solved": True},
        solve | {"library": "sb3", "seconds": 21, "solved": False},
        solve | {"library": "sbx", "error": "no JAX"},
    ]
    table = markdown_table(rows)
    assert "| return 0.5 when stopped at 21.0 s, 9 steps | over 10.50× |" in table
    assert "not measured: no JAX" in table
