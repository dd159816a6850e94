"""Go-Explore's archive, its search, and the policy that it ends in."""

import json

import numpy as np
import pytest
import torch
from runs import assert_same_run
from toy_envs import Corridor

from scoutrl.algos import GoExplore, evaluate, load_policy
from scoutrl.algos.restoring.archive import Archive
from scoutrl.algos.restoring.cells import CellGrid
from scoutrl.algos.restoring.demonstrations import replay
from scoutrl.algos.restoring.gain import Gain, step_cost
from scoutrl.cli.main import main
from scoutrl.core import ConfigError, TrainingError
from scoutrl.core.datasets import load_dataset
from scoutrl.rewards import Count

GRID = "MiniGrid-DoorKey-5x5-v0"


def arrivals(values, gain, length):
    arrays = {"values": np.array(values, float)[:, None], "gain": np.array(gain, float)}
    return arrays | {"length": np.array(length), "link": np.arange(len(values))}


def add(archive, *columns, runs=None):
    rows = np.arange(len(columns[0]))
    return archive.add(arrivals(*columns), rows, rows if runs is None else np.array(runs))


def contents(archive):
    state = archive.state_dict()
    columns = state["cells"]["gain"], state["cells"]["length"], state["visits"]
    return dict(zip(state["cells"]["values"][:, 0].tolist(), torch.stack(columns, 1).tolist(), strict=True))


def small(env=GRID, settings=(), num_envs=16, **options):
    config = {"rollout_steps": 16, "epochs": 1, "hidden": (8,), "levels": 2, **dict(settings)}
    return GoExplore(env, GoExplore.Config(**config), num_envs=num_envs, device="cpu", **options)


def test_a_cell_keeps_the_higher_gain_then_the_shorter_path_and_counts_each_run_once():
    archive = Archive(arrivals([0], [0], [0]), capacity=10, most_at_once=4)
    assert add(archive, [1, 1, 2, 2], [0, 0, 0, 1], [5, 3, 4, 9], runs=[0, 0, 0, 1])
    assert contents(archive) == {0: [0, 0, 1], 1: [0, 3, 1], 2: [1, 9, 2]}
    assert not add(archive, [1, 2], [0, 0], [2, 1])
    assert contents(archive) == {0: [0, 0, 1], 1: [0, 2, 2], 2: [1, 9, 3]}


def test_rarely_visited_cells_are_drawn_and_kept():
    archive = Archive(arrivals([0], [0], [0]), capacity=3, most_at_once=4)
    add(archive, [0, 0, 1], [0, 0, 0], [1, 1, 1])
    assert archive.draw(5000, np.random.default_rng(0))["values"].mean() == pytest.approx(0.8, abs=0.02)
    add(archive, [2, 3], [0, 0], [1, 1])
    assert contents(archive).keys() == {2, 3}


def test_real_cells_merge_to_fit_and_do_not_depend_on_units():
    line = np.linspace(0.01, 1, 50)
    archive = Archive(arrivals([0], [0], [0]), capacity=3, most_at_once=50)
    add(archive, line, 0 * line, np.arange(50))
    assert len(archive) == 3
    for scale in (1e-6, 1, 1e3):
        grid, values = CellGrid(1), scale * line[:, None]
        grid.widen(values)
        assert 3 <= len(set(grid.keys(values))) <= 5


def test_ending_early_gains_the_cost_of_the_steps_left():
    gain = Gain(step_cost(np.array([-1.0, -1, -100])), time_limit=10)
    assert gain.of_step(np.array([-1.0, -1, -100]), np.array([False, True, False]), 4).tolist() == [0, 6, -99]
    assert step_cost(np.array([-0.3, -0.2, -0.1])) == step_cost(np.zeros(3)) == 0


def test_a_trajectory_that_does_not_repeat_is_an_error():
    agent = small()
    agent.learn(1e5, callback=lambda row: agent.explorer.is_done, log_every=1, progress=False)
    found = agent.explorer.solved[0]
    assert replay(agent.env, [found], agent.explorer.gain).gain_to_come[0] == pytest.approx(found.gain)
    with pytest.raises(TrainingError, match="same actions from the same saved state"):
        replay(agent.env, [found._replace(actions=0 * found.actions)], agent.explorer.gain)


def test_it_ends_in_a_policy_that_needs_no_restores(tmp_path):
    """Random play never reaches the flag, so without the restores PPO's return stays at -200."""
    main(["train", "algo=go_explore", "env=MountainCar-v0", "steps=2e5", "plot=false", f"run_dir={tmp_path}"])
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["used_restores"] and 0 < summary["exploring_steps"] < summary["steps"]
    assert evaluate(load_policy(tmp_path), "MountainCar-v0", episodes=5).mean > -190
    assert (
        int(load_dataset(tmp_path / "demonstrations.npz").record.terminated.sum()) == summary["levels_solved"]
    )


@pytest.mark.parametrize("on_mujoco", [False, True])
def test_a_run_resumes_bit_for_bit_in_both_phases(on_mujoco, tmp_path):
    def train(name, stop=None):
        if on_mujoco:
            agent = small("Hopper-v5", run_dir=tmp_path / name)
        else:
            settings = {"critic_fields": ["has_key"]}
            agent = small(settings=settings, reward=Count(capacity=500), run_dir=tmp_path / name)
        agent.learn(8000, eval_episodes=0, log_every=1, callback=stop, progress=False)
        return agent

    assert len(train("whole").demonstrations()) > 0
    assert not train("broken", lambda row: row["steps"] > 300).explorer.is_done
    assert train("broken", lambda row: "backward/success_rate" in row).steps < 8000
    train("broken")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_attempts_start_near_the_end_are_cut_short_and_stay_out_of_the_return():
    agent = small("MountainCar-v0", {"levels": 1, "rollout_steps": 64})
    agent.learn(2e5, callback=lambda row: agent.explorer.is_done, log_every=1, progress=False)
    ordinary, attempts = agent.collector.obs[:2, 0], agent.collector.obs[2:, 0]
    assert (ordinary < -0.39).all() and (attempts > 0.2).all()

    starts = agent.collector.env
    starts.reach[:] = 40
    starts.reset(0)
    steps = [starts.step(torch.zeros(16, dtype=torch.int64)).truncated.clone() for _ in range(100)]
    assert torch.stack(steps).any(0)[2:].any()
    metrics = starts.take_metrics()
    assert metrics["backward/success_rate"] < 1 and "episode_return" not in metrics


def test_a_critics_warm_up_and_a_bonuss_schedule_begin_where_exploring_ends():
    old, bonus = small().policy, Count(capacity=500)
    agent = small(init_from=old, critic_warmup_steps=256, reward=bonus)

    def has_moved_after(steps):
        agent.learn(8000, callback=lambda row: agent.learning_steps >= steps, log_every=1, progress=False)
        return not all(map(torch.equal, agent.policy.parameters(), old.parameters()))

    assert not has_moved_after(256) and agent.explorer.steps > 256
    assert has_moved_after(1024)
    assert bonus.calibration.budget == 8000 - agent.explorer.steps


def test_a_search_that_finds_nothing_says_so(caplog):
    agent = small("MountainCar-v0")
    assert agent.learn(500, progress=False)["levels_solved"] == 0
    assert "no reward was found" in caplog.text
    with pytest.raises(TrainingError, match="no demonstrations"):
        agent.demonstrations()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: small(Corridor), "gymnasium backend cannot"),
        (lambda: small(num_envs=1), "num_envs of at least 2"),
        (lambda: small(settings={"intrinsic_head": True}).learn(8000, progress=False), "is for bonuses"),
        (lambda: small(settings={"cells": ["agent_postion"]}), "Did you mean agent_position"),
        (lambda: small(settings={"max_cells": 10**13}), "algo.max_cells"),
    ],
)
def test_it_is_refused_where_it_cannot_work(build, message):
    with pytest.raises(ConfigError, match=message):
        build()
