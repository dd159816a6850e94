"""The code behind the published figures, at a tiny size. No figure is judged by its speed."""

import math
import runpy
import sys
from pathlib import Path

import pytest

from scoutrl.algos import PPO
from scoutrl.benchmarks.measurements import (
    bonus_speed,
    commands,
    dataset_loading,
    first_rewards,
    program_speed,
    program_training,
    qd_speed,
    reference_scores,
    replay_speed,
    reset_free,
    residuals,
    reward_free,
    robots,
    speed,
    sphere,
    trial,
    variants,
    warm_starts,
)


@pytest.fixture
def in_this_process(monkeypatch, capsys):
    """Runs a measurement's `python -m` commands here, since each new process would take seconds."""

    def run_process(command, folder):
        with monkeypatch.context() as patch:
            patch.chdir(folder)
            patch.setattr(sys, "argv", command[2:])
            patch.delitem(sys.modules, command[2], raising=False)
            runpy.run_module(command[2], run_name="__main__")
        return capsys.readouterr().out

    for module in (trial, dataset_loading):
        monkeypatch.setattr(module, "run_process", run_process)


def assert_measured(rows, key):
    values = [row[key] for row in rows if key in row]
    assert values and all(0 < value < math.inf for value in values)
    assert not [row["error"] for row in rows if "error" in row]


def test_training_and_stepping_beside_peers(in_this_process):
    settings = {"rollout_steps": 8, "minibatch_size": 32, "epochs": 1}
    training = list(speed.compare(0, kind="train", env="CartPole-v1", settings=settings, peers=["sb3"]))
    stepping = list(speed.compare(0, kind="step", env="Hopper-v5", num_envs=2, peers=["physics"]))
    for rows in (training, stepping):
        assert_measured(rows, "lead")
        assert rows[1]["lead"] == rows[0]["steps_per_second"] / rows[1]["steps_per_second"]
    assert_measured([speed.arithmetic_ceiling(0.01)], "GFLOP/s")


def test_time_to_a_return(in_this_process):
    [row] = speed.compare(kind="solve", env="CartPole-v1", target=10, seeds=[0])
    assert row["solved"] and row["each reference_return"][0] >= 8


def test_scaling(in_this_process):
    work = {"env": "CartPole-v1", "num_envs": 2, "settings": {"rollout_steps": 8, "epochs": 1}, "steps": 48}
    assert [row["steps"] for row in speed.scaling([{"steps": 96}], **work)] == [48, 96]


def test_own_levels():
    own_levels = pytest.importorskip("scoutrl.benchmarks.measurements.own_levels")
    row = own_levels.compare_backends("LavaField", native_steps=5 * 8192, gymnasium_steps=8193)
    assert_measured([row], "late_lead")
    assert row["lead"] == row["steps_per_second"] / row["gymnasium_steps_per_second"]


def test_variants_and_whole_commands(monkeypatch):
    monkeypatch.setattr(variants, "_ITERATIONS_IN_A_TURN", 1)
    rows = list(variants.variant_times("MiniGrid-DoorKey-5x5-v0", rounds=1, rollout_steps=1))
    assert_measured(rows, "time over the preset's")
    assert rows[0]["time over the preset's"] == 1 and len(rows) == 9

    seconds = iter([(9, 9), (4, 1), (6, 2), (6, 2)])
    monkeypatch.setattr(commands, "_train", lambda keys: next(seconds))
    assert list(commands.sharing([], rounds=1).values()) == [1.5, 2, [1.5], [2]]


def test_reference_scores():
    cliff, cards = reference_scores.reference_scores({"CliffWalking-v1": 1, "Blackjack-v1": 10})
    assert cliff["random"] < cliff["optimal"] == -13  # one step up, eleven along the cliff, and one down
    assert -1 <= cards["random"] < 1 and -0.06 < cards["optimal"] < -0.03


def test_first_rewards():
    row = first_rewards.first_rewards("MiniGrid-DoorKey-5x5-v0", levels=2, steps=50_000)
    assert len(row["trajectory lengths"]) == 2 and min(row["trajectory lengths"]) >= 7
    assert all(0 < steps < 50_000 for steps in row["go_explore"] + row["random play"])


def test_loading_datasets(in_this_process):
    pytest.importorskip("minari")
    rows = dataset_loading.loading_costs(1000, None)
    assert [row["transitions"] for row in rows] == [pytest.approx(1000, abs=1)] * 5


def test_replay(monkeypatch):
    monkeypatch.setattr(replay_speed, "_CAPACITY", 100_000)
    monkeypatch.setattr(replay_speed, "_ROUNDS", 1)
    rows = replay_speed.measure_replay()
    assert_measured(rows, "calls_per_second")
    assert all(row["ratio"] >= 1 for row in rows if "ratio" in row)


def test_bonuses(monkeypatch):
    monkeypatch.setattr(bonus_speed, "_BONUSES", {"count": bonus_speed._BONUSES["count"]})
    monkeypatch.setattr(bonus_speed, "_ROUNDS", 1)
    monkeypatch.setattr(reward_free, "_STEPS", 400)
    assert_measured(list(bonus_speed.bonus_speeds()), "share of PPO's")
    assert all(1 < count <= 400 for count in reward_free.distinct_states("random")["distinct states"])
    assert reward_free.random_play("MountainCar-v0")["return"] == -200


class TinyPPO(PPO):
    @classmethod
    def preset(cls, *arguments, **options):
        return super().preset(*arguments, **options).but(num_envs=2, rollout_steps=4, epochs=1)


def test_reward_programs(monkeypatch):
    monkeypatch.setattr(program_speed, "_ROUNDS", 1)
    monkeypatch.setattr(program_speed, "ENVS", 4)
    monkeypatch.setattr(program_speed, "PPO", TinyPPO)
    assert_measured([program_speed.beside_python()], "lead")
    assert_measured(list(program_speed.within_ppo()), "steps/s")
    assert_measured([program_training.train_and_judge("CartPole-v1", 1, "return", delayed=True)], "return")


def test_warm_starts():
    changed = {"env_kwargs": {"g": 15.0, "max_episode_steps": 5}}
    [row] = warm_starts.compare_starts("Pendulum-v1", 10, old_steps=1, new=changed, episodes=1)
    assert row["from_run"][0] == row["from_policy"][0] == round(row["old"], 1) and row["random"] < 0


def test_robots(monkeypatch):
    monkeypatch.setattr(robots, "_EPISODES", 20)
    monkeypatch.setattr(robots, "_ROUNDS", 1)
    short = {"max_episode_steps": 30, "leg_lift": 0}
    nominal, _ = robots.train_and_judge("QuadrupedJoystick-v0", 0, env_kwargs=short)
    assert nominal["falls"] == 0 and 0.3 < nominal["tracking error"] < 0.8  # the mean commanded speed
    trained = robots.train_and_judge(
        "QuadrupedJoystick-v0", 1, 0, False, {"critic_fields": ["mass"]}, True, short
    )
    assert_measured(list(trained), "turning error")
    assert [row["speed lost"] < 1 for row in robots.randomisation_cost(["Hopper-v5"])] == [True]


def test_a_residual_that_has_not_learned_recovers_nothing():
    [row] = residuals.recovery("Pendulum-v1", 10, base_steps=1, offset=0.5, episodes=1)
    assert row["corrected"] == row["weakened"] != row["intact"] and row["share recovered"] == 0


def test_reset_free_practice(monkeypatch):
    pytest.importorskip("gymnasium_robotics")
    monkeypatch.chdir(Path(__file__).parents[2])
    [row] = reset_free.practice(25, reset_every=10, alternate=False, updates=1, episodes=1)
    assert row["practice/resets"] >= 3 and row["success after"] == 0


def test_searches_beside_pyribs(monkeypatch):
    pytest.importorskip("ribs")
    monkeypatch.setattr(qd_speed, "_TIMED_GENERATIONS", 1)
    assert_measured([qd_speed.sphere_speed("map_elites")], "lead")


def test_population_methods(monkeypatch):
    monkeypatch.setattr(sphere, "GENERATIONS", 2)
    monkeypatch.setattr(qd_speed, "_FUSED_EPISODES", 4)
    monkeypatch.setattr(qd_speed, "_SHORT_RUN", 100)
    assert all(0 < coverage < 1 for coverage in qd_speed.sphere_score("map_elites")["coverage"])
    assert_measured([qd_speed.fused_speed("Curling-v0")], "lead")
    assert_measured([qd_speed.novelty_growth("ns")], "ratio")
