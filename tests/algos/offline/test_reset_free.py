"""Practice that alternates a task and its reverse."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
import torch

from scoutrl.algos import ResetFree, load_policy
from scoutrl.algos.off_policy.batch import make_batch
from scoutrl.algos.offline.turns import Turns
from scoutrl.core import ConfigError
from scoutrl.core.datasets import Dataset


class Line(gym.Env):
    """From -1 to 1. Its own reward is misleading, and only a time limit resets it."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.float32([-1])
        return self.place, {}

    def step(self, action):
        self.place = np.clip(self.place + 0.2 * action, -1, 1).astype(np.float32)
        return self.place, -float(self.place[0]), False, False, {"success": self.place[0] > 0.7}


def demonstration(direction):
    places = direction * np.linspace(-1, 1, 21, dtype=np.float32)[:, None]
    return Dataset.from_arrays(places, np.full((20, 1), 0.5 * direction), truncated=np.arange(20) == 19)


def practice(algo=None, **options):
    settings = {"hidden": (16,), "batch_size": 32, "lr": 0.01, "gamma": 0.9, "buffer_size": 1000}
    given = {"backward_dataset": demonstration(-1), "env": Line, "device": "cpu"} | options
    return ResetFree(demonstration(1), ResetFree.Config(**settings | (algo or {})), **given)


def test_turns_change_at_success_or_the_limit_and_a_reset_begins_forward():
    turns, directions = Turns(1, 2, alternate=True), []
    for event in ("reset", "goal", "goal", "start", "", "", "reset"):
        turns.advance(*(torch.tensor([event == each]) for each in ("reset", "goal", "start")))
        directions.append(turns.is_backward.item())
    assert directions == [False, True, True, False, False, True, False]
    assert list(turns.totals().values()) == [2, 2, 1, 1, 1]


def test_it_goes_to_and_fro_on_one_reset_and_both_policies_are_ordinary(tmp_path):
    agent = practice(run_dir=tmp_path)
    summary = agent.learn(200, online_steps=300, eval_episodes=0, progress=False)
    assert summary["practice/resets"] == 1
    assert min(summary["practice/forward_successes"], summary["practice/backward_successes"]) >= 5
    assert (
        load_policy(tmp_path).act([0.0])
        > 0.3
        > -0.3
        > load_policy(tmp_path / "backward_policy.pt").act([0.0])
    )

    # Only the last states are rewarded, and nothing is bootstrapped from them.
    rewards = agent.logged.rewards
    assert rewards[-2:].all() and not rewards[:-4].any()
    sample = agent.logged.at(torch.tensor([19]))
    batch = make_batch(sample, agent.policy, agent.reward_scale, agent.generator)
    assert agent.critic_losses(batch)["target_value"] == 10
    assert agent.critic_losses(dataclasses.replace(batch, reward=0 * batch.reward))["target_value"] != 0


def test_the_policy_imitates_the_demonstrations_and_not_its_own_practice():
    agent = practice({"imitation_weight": 2})
    batch = make_batch(agent.logged.at(torch.arange(4)), agent.policy, agent.reward_scale, agent.generator)
    mode = agent.actor(batch.detached).mode().detach()
    mixed = dataclasses.replace(
        batch, action=mode + torch.tensor([[0.1], [0.3], [9], [9]]), index=batch.index[:2]
    )
    assert agent.actor_losses(mixed)["imitation_loss"].item() == pytest.approx((0.01 + 0.09) / 2)


def test_evaluation_plays_single_attempts_and_no_episode_of_practice():
    agent = practice(eval_env=lambda: gym.wrappers.TimeLimit(Line(), 5))
    evaluation = agent.run_evaluation(2)
    assert evaluation.lengths == (5, 5) and evaluation.on_train_env is None


def test_forward_only_practice_stays_at_the_goal():
    agent = practice({"alternate": False}, backward_dataset=None)
    summary = agent.learn(100, online_steps=100, eval_episodes=0, progress=False)
    assert summary["practice/backward_attempts"] == 0 and agent.collector.obs.item() > 0.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backward_dataset": None}, "Add backward_dataset="),
        ({"algo": {"alternate": False}}, "Leave backward_dataset out"),
        ({"env": None}, "Add env="),
        ({"task_weight": 1.0}, "task_weight does not apply"),
        ({"algo": {"success_frames": 20}}, "shows no failure"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ConfigError, match=message):
        practice(**options)
