"""`Forbidden` raises at an illegal action, so each run that ends has never taken one."""

import functools
import math

import numpy as np
import pytest
import torch
from toy_envs import Forbidden, Match

from scoutrl.algos import PPO, SAC, evaluate, load_policy
from scoutrl.core import ConfigError, TrainingError

PPO_SETTINGS = {"rollout_steps": 12, "epochs": 4, "lr": 1e-2, "gamma": 0.5, "hidden": (16,)}
SAC_SETTINGS = {
    "batch_size": 32,
    "warmup_steps": 100,
    "updates_per_step": 0.2,
    "lr": 1e-2,
    "gamma": 0.5,
    "hidden": (16,),
    "initial_temperature": 0.05,
}


def agent_for(algorithm, task, **settings):
    defaults = PPO_SETTINGS if algorithm is PPO else SAC_SETTINGS
    return algorithm(task, algorithm.Config(**defaults | settings), num_envs=8)


@pytest.mark.parametrize(
    ("algorithm", "source", "sizes", "settings"),
    [
        (PPO, "info", (4,), {}),
        (PPO, "info", (3, 4), {}),
        (PPO, "observation", (4,), {"ignore_obs": ["action_mask"]}),
        (PPO, "method", (4,), {"memory": "gru"}),
        (SAC, "info", (4,), {"n_step": 2}),
        (SAC, "observation", (4,), {}),
    ],
)
def test_the_best_legal_action_is_learned_and_no_other_is_ever_taken(
    algorithm, source, sizes, settings, tmp_path
):
    task = functools.partial(Forbidden, source, sizes)
    agent = agent_for(algorithm, task, **settings)
    agent.learn(2000, progress=False)
    agent.policy.save(tmp_path / "policy.pt")
    policy, env = load_policy(tmp_path / "policy.pt"), task()
    assert evaluate(policy, task, 20).mean > 0.9
    assert evaluate(policy, task, 20, deterministic=False).mean > 0.5
    for seed in range(20):
        observation, info = env.reset(seed=seed)
        mask = env.action_masks() if source == "method" else info.get("action_mask")
        env.step(policy.act(observation, deterministic=False, action_mask=mask))


def test_the_task_does_notice_illegal_actions():
    def without_masks():
        env = Forbidden("method")
        del env.action_masks
        return env

    with pytest.raises(TrainingError, match="illegal"):
        agent_for(PPO, without_masks).learn(100, progress=False)


def test_ppos_update_sees_the_masks_of_the_rollout():
    rows = []
    agent_for(PPO, Forbidden, epochs=1).learn(96, callback=rows.append, progress=False)
    assert rows[0]["approx_kl"] == pytest.approx(0, abs=1e-6)
    assert rows[0]["entropy"] == pytest.approx(math.log(2), abs=1e-3)


def test_sacs_targets_and_entropy_leave_illegal_actions_out():
    agent, rows = agent_for(SAC, functools.partial(Match, "discrete", "masked"), lr=1e-9), []
    agent.learn(200, callback=rows.append, progress=False)
    assert rows[-1]["entropy"] == pytest.approx(math.log(2), abs=1e-3)

    agent = agent_for(SAC, functools.partial(Unending, "discrete", "masked"), lr=1e-9, tau=1e-9)
    agent.target_critics.network.biases[-1][..., 1] = 1e6
    agent.learn(200, callback=rows.append, progress=False)
    assert abs(rows[-1]["target_value"]) < 1e3


class Unending(Match):
    def step(self, action):
        observation, reward, _, _, info = super().step(action)
        return observation, reward, False, False, info


@pytest.mark.parametrize(
    "mask",
    [
        np.array([0, 1, 0, 0, 0, 1, 0], bool),
        torch.tensor([0.0, 1, 0, 0, 0, 1, 0]),
        [0, 1, 0, 0, 0, 1, 0],
        (np.int8([0, 1, 0]), np.int8([0, 0, 1, 0])),
        [[0, 1, 0], [0, 0, 1, 0]],
    ],
)
def test_act_takes_a_mask_in_each_form_that_environments_give(mask):
    policy = agent_for(PPO, functools.partial(Forbidden, sizes=(3, 4))).policy
    assert policy.act({"time": 0}, deterministic=False, action_mask=mask).tolist() == [1, 2]


def test_predict_takes_a_mask_for_each_row():
    policy = agent_for(PPO, Forbidden).policy
    actions, _ = policy.predict({"time": np.zeros(4, int)}, action_masks=np.eye(4)[::-1])
    assert actions.tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (None, "pass action_mask="),
        ([1, 1], "each of 4 choices"),
        ((), "each of 4 choices"),
        ([0, 0, 0, 0], "allows no action"),
        ({"action_mask": [1, 1, 1, 1]}, "array of 0 and 1"),
    ],
)
def test_a_missing_or_bad_mask_is_explained(mask, message):
    with pytest.raises(ConfigError, match=message):
        agent_for(PPO, Forbidden).policy.act({"time": 0}, action_mask=mask)


def test_continuous_actions_take_no_mask():
    with pytest.raises(ConfigError, match="continuous"):
        agent_for(PPO, functools.partial(Match, actions="box")).policy.act([1000, 1000], action_mask=[1])
