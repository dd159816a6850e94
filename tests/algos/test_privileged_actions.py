"""Actions that only training has, until a curriculum withdraws them."""

import importlib.util
import logging
from typing import ClassVar

import pytest
import torch
from mujoco_support import Plain
from runs import assert_same_run

from scoutrl.algos import BARFI, PPO, evaluate, load_policy
from scoutrl.core import ConfigError
from scoutrl.envs import make
from scoutrl.rewards import Program

QUIET = {"eval_episodes": 0, "progress": False}


class Magnet(Plain):
    """The reward is the privileged action itself."""

    privileged_actions = 1
    curriculum: ClassVar = {"privilege": {"start": 0.5, "steps": 42, "levels": 1}}

    def applied_forces(self, s):
        return {"z": 100 * s.privileged_action[:, 0]}

    def reward(self, s):
        return s.privileged_action[:, 0]


def agent(steps=1e6, **options):
    config = PPO.Config(rollout_steps=14, minibatch_size=56, lr=0.01, hidden=(8,), **options.pop("algo", {}))
    curriculum = {"privilege": {"steps": steps}}
    return PPO(Magnet, config, num_envs=4, env_kwargs={"curriculum": curriculum}, device="cpu", **options)


@pytest.mark.parametrize("backend", ["mujoco", "warp"])
def test_they_are_clipped_scaled_used_once_and_withdrawn(backend):
    if backend == "warp" and not importlib.util.find_spec("mujoco_warp"):
        pytest.skip("needs the warp extra")
    env = make(Magnet, 3, backend=backend, device="cpu")
    env.reset()
    assert env.action_space.shape == (2,) and env.privileged_action.shape == (3, 1)
    real, privileged = torch.zeros(3, 2), torch.tensor([[7.0], [0.5], [0.0]])
    env.privileged_action.copy_(privileged)
    step = env.step(real)
    assert step.reward.tolist() == [0.5, 0.25, 0]
    lifted, _, resting = step.fields["z_speed"]
    assert lifted > resting + 0.2
    assert env.step(real).reward.tolist() == [0, 0, 0]
    for _ in range(12):
        env.step(real)
    env.privileged_action.copy_(privileged)
    assert env.step(real).reward.tolist() == [0, 0, 0]


@pytest.mark.parametrize("memory", ["none", "gru"])
def test_ppo_learns_them_and_its_policy_has_none(memory, tmp_path, caplog):
    learner, rows = agent(run_dir=tmp_path, algo={"memory": memory}), []
    summary = learner.learn(600, callback=rows.append, eval_episodes=2, progress=False)
    assert rows[-2]["reward/task"] > 0.3 and summary["eval_return"] == 0
    assert summary["privilege_left"] == 0.5 and "has not practised without it" in caplog.text
    policy = load_policy(tmp_path)
    assert policy.head.log_std.shape == (2,) and evaluate(policy, Magnet, 2).mean == 0


def test_once_withdrawn_they_leave_the_loss(caplog):
    learner = agent(steps=56, algo={"entropy_weight": 0.1})
    assert learner.learn(168, **QUIET)["privilege_left"] == 0
    assert "has not practised" not in caplog.text
    batch, sequences, _ = learner._prepare_batch()
    gradient, _ = learner._gradient(batch, torch.arange(56), sequences)
    first = learner.optimizer.offsets()[id(next(learner.privileged_actor.parameters()))]
    assert gradient[:first].any() and not gradient[first:].any()


def test_a_run_resumes_across_the_withdrawal(tmp_path):
    agent(100, run_dir=tmp_path / "whole").learn(224, **QUIET)
    agent(100, run_dir=tmp_path / "parts").learn(224, callback=lambda row: True, **QUIET)
    agent(100, run_dir=tmp_path / "parts").learn(224, **QUIET)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


def test_training_without_them_and_mistakes(caplog):
    assert make(Magnet, 1, env_kwargs={"curriculum": {"privilege": None}}).privileged_action is None
    with caplog.at_level(logging.WARNING):
        BARFI(Magnet, reward=Program(source="def reward(s): return s.x_speed"))
    assert "Only PPO uses privileged actions" in caplog.text
    with pytest.raises(ConfigError, match="must stay 0"):
        make(Magnet, 1, env_kwargs={"parameters": {"privilege": 1}})
    with pytest.raises(ConfigError, match="needs a curriculum that withdraws them"):
        make(type("Kept", (Plain,), {"privileged_actions": 1}), 1)
