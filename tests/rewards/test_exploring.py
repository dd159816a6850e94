"""Bonuses inside the learners."""

import functools
import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from runs import assert_identical, assert_same_run
from toy_envs import Constant, Corridor, Counter

from scoutrl.algos import PPO, SAC
from scoutrl.cli.main import main
from scoutrl.core.run.metrics import read_metrics
from scoutrl.core.spaces import GridCodes
from scoutrl.envs import make
from scoutrl.rewards import (
    E3B,
    ETD,
    ICM,
    RIDE,
    RND,
    BonusProduct,
    Count,
    NovelD,
    Reward,
    Scheduled,
    Sum,
    Visits,
)

BONUSES = [Count, RND, ICM, RIDE, NovelD, E3B, BonusProduct, ETD]
LEARNERS = {
    "ppo": lambda **more: (PPO, PPO.Config(rollout_steps=8, epochs=1, hidden=(8,), **more)),
    "recurrent": lambda **more: LEARNERS["ppo"](memory="gru", intrinsic_head=True, **more),
    "sac": lambda **more: (
        SAC,
        SAC.Config(warmup_steps=8, batch_size=8, buffer_size=200, hidden=(8,), updates_per_step=0.1, **more),
    ),
}


def every_bonus(weight=None):
    return Sum(Count(weight, capacity=500), *(bonus(weight) for bonus in BONUSES[1:]))


class Mixed(Constant):
    observation_space = spaces.Dict(
        vector=spaces.Box(-1, 1, (3,)),
        choice=spaces.Discrete(3, start=5),
        grid=GridCodes(3, 3),
        image=spaces.Box(0, 255, (12, 12, 3), np.uint8),
    )

    def __init__(self, continuous=False):
        super().__init__()
        self.action_space = spaces.Box(2, 5, (2,)) if continuous else spaces.Discrete(3, start=-1)

    def observe(self):
        draw = self.np_random
        return {
            "vector": draw.uniform(-1, 1, 3).astype(np.float32),
            "choice": draw.integers(5, 8),
            "grid": draw.integers(3, size=(3, 3, 3), dtype=np.uint8),
            "image": draw.integers(256, size=(12, 12, 3), dtype=np.uint8),
        }


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("learner", LEARNERS)
def test_every_bonus_works_with_every_learner_and_kind_of_observation(learner, continuous):
    (algorithm, config), rows = LEARNERS[learner](frame_stack=2), []
    agent = algorithm(functools.partial(Mixed, continuous), config, reward=every_bonus(), num_envs=2)
    agent.learn(64, callback=rows.append, progress=False)
    for name in ("count", "rnd", "icm", "ride", "noveld", "e3b", "e3b_rnd"):
        assert rows[-1][f"reward/{name}"] > 0
    assert {"rnd/loss", "icm/forward_loss", "e3b/inverse_loss"} <= rows[-1].keys()
    assert "reward/etd" in rows[-1] and any(row.get("etd/loss", 0) > 0 for row in rows)  # noise may earn 0


@pytest.mark.parametrize("learner", ["ppo", "sac"])
def test_weight_zero_and_counting_visits_reproduce_the_plain_learner(learner):
    algorithm, config = LEARNERS[learner]()
    plain = algorithm("Pendulum-v1", config, num_envs=4)
    watched = algorithm("Pendulum-v1", config, num_envs=4, reward=every_bonus(0), visits=Visits(capacity=500))
    for agent in (plain, watched):
        agent.learn(128, progress=False)
    assert_identical(plain.policy.state_dict(), watched.policy.state_dict())


@pytest.mark.parametrize("learner", ["recurrent", "sac"])
def test_a_run_with_bonuses_resumes_bit_for_bit(learner, tmp_path):
    def train(name, stop_at=None):
        algorithm, config = LEARNERS[learner]()
        reward, visits = Scheduled(every_bonus(), steps=100), Visits("agent_position", capacity=500)
        agent = algorithm(
            "MiniGrid-DoorKey-5x5-v0",
            config,
            num_envs=4,
            reward=reward,
            visits=visits,
            run_dir=tmp_path / name,
        )
        stop = stop_at and (lambda row: row["steps"] >= stop_at)
        agent.learn(192, eval_episodes=0, callback=stop, progress=False)

    train("whole"), train("broken", stop_at=96), train("broken")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_the_intrinsic_return_runs_on_across_episodes_and_the_tasks_does_not():
    class Always(Reward):
        stream = "intrinsic"

        def score(self, batch):
            return torch.ones_like(batch.reward)

    settings = {"gamma": 0.5, "intrinsic_gamma": 0.25, "gae_lambda": 1, "normalize_reward": False}
    config = PPO.Config(rollout_steps=4, intrinsic_head=True, **settings)
    agent = PPO(make(functools.partial(Counter, length=2, terminate=True)), config, reward=Always())
    agent._collect(), agent._score()
    # At the last step, the intrinsic head must look at the new episode's first state, which is worth 16.
    values = torch.tensor([[0.0, 16], [0, 0], [0, 16], [0, 0]])
    agent.critic.forward = lambda features, memory: (values[:1], None)
    targets = agent._returns.advantages(values, torch.full((4, 2), 0.0)) + values
    assert targets[:, 0].tolist() == [1.5, 1, 1.5, 1]
    assert targets[:, 1].tolist() == [1 + 1.5625 / 4, 1 + 2.25 / 4, 1 + 5 / 4, 1 + 16 / 4]


def test_hidden_keys_are_hidden_from_the_bonus_too():
    count, (_, config) = Count(), LEARNERS["ppo"](ignore_obs=["vector", "grid", "image"])
    PPO(Mixed, config, reward=count).learn(64, progress=False)
    assert count.parts[1].table.size == 3


class Lock(Corridor):
    """Each cell has one action in four that moves on, and chance gets about halfway."""

    observation_space, action_space = spaces.Discrete(31), spaces.Discrete(4)
    combination = np.random.default_rng(0).integers(4, size=30)

    def step(self, action):
        self.time, self.cell = self.time + 1, self.cell + int(action == self.combination[self.cell])
        return self.cell, float(self.cell == 30), self.cell == 30, self.time == 45, {}

    def observe(self):
        return self.cell


@pytest.mark.parametrize("bonus", [None, Count, NovelD, ETD])
def test_a_bonus_finds_a_goal_that_chance_does_not(bonus):
    rows, config = [], PPO.Config(rollout_steps=60, minibatch_size=480, epochs=4, lr=0.01, hidden=(32,))
    agent = PPO(Lock, config, reward=bonus and bonus(), num_envs=8)
    agent.learn(12_000, callback=lambda row: rows.append(row) or row["episode_return"] > 0.5, progress=False)
    assert (rows[-1]["episode_return"] > 0.5) == (bonus is not None)


@pytest.mark.gpu
@pytest.mark.parametrize("learner", LEARNERS)
def test_graphs_pay_the_bonuses_that_eager_execution_pays(learner):
    def last_terms(cuda_graphs):
        (algorithm, config), rows = LEARNERS[learner](cuda_graphs=cuda_graphs), []
        agent = algorithm(
            "Pendulum-v1", config, num_envs=16, reward=every_bonus(), visits=Visits(), device="cuda"
        )
        agent.learn(5 * agent.steps_per_iteration, callback=rows.append, progress=False)
        return {name: value for name, value in rows[-1].items() if name.startswith("reward/")}

    assert last_terms(True) == pytest.approx(last_terms(False), rel=0.05)


def test_the_command_line_composes_rewards_and_draws_visits(tmp_path, example):
    configs = example("own_reward").__file__.replace("own_reward.py", "configs")
    run = ["env=MiniGrid-DoorKey-5x5-v0", "num_envs=4", "algo.rollout_steps=8", "steps=64", "eval_episodes=0"]
    main(
        [
            "train",
            "--config-dir",
            configs,
            "reward=annealed",
            "visits=agent_position",
            *run,
            f"run_dir={tmp_path}",
        ]
    )
    assert {"reward/noveld", "reward/potential_shaping", "distinct_states"} <= read_metrics(
        tmp_path / "metrics.jsonl"
    )[-1].keys()
    assert (tmp_path / "visits.png").exists()
    main(["train", "reward=e3b_rnd", "task_weight=0", "plot=false", *run, f"run_dir={tmp_path / 'free'}"])
    assert json.loads((tmp_path / "free" / "summary.json").read_text())["steps"] == 64
