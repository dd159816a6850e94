import functools

import gymnasium as gym
import pytest
import torch
from toy_envs import Match

from scoutrl.algos import PPO, SAC, evaluate
from scoutrl.core import ConfigError

TASK = functools.partial(Match, "mission", "masked")
QUICK = {"rollout_steps": 8, "epochs": 4, "lr": 1e-2, "hidden": (16,)}


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (PPO, QUICK),
        (SAC, {"batch_size": 32, "warmup_steps": 100, "updates_per_step": 0.2, "lr": 1e-2, "hidden": (16,)}),
    ],
)
def test_missions_that_differ_only_in_word_order_are_told_apart(algorithm, settings):
    agent = algorithm(TASK, algorithm.Config(**settings), num_envs=8)
    agent.learn(1500, progress=False)
    assert evaluate(agent.policy, TASK, 20).mean == 1
    batch = {"mission": ["Blue, not red.", "red not blue"], "room": [0, 0]}
    assert agent.policy.predict(batch, action_masks=[[1, 0, 1]] * 2)[0].tolist() == [2, 0]


def test_a_hidden_mission_leaves_a_guess_and_is_not_asked_for():
    agent = PPO(TASK, PPO.Config(**QUICK, ignore_obs=["mission"]), num_envs=8)
    agent.learn(1500, progress=False)
    assert abs(evaluate(agent.policy, TASK).mean) < 0.3
    assert agent.policy.act({"room": 0}, action_mask=[1, 0, 1]) in (0, 2)


@pytest.mark.parametrize("task", ["MiniGrid-Fetch-5x5-N2-v0", "MiniGrid-LockedRoom-v0"])
def test_a_policy_reads_minigrids_own_mission(task):
    policy, seen = PPO(task, num_envs=1, device="cpu").policy, []
    policy.preprocessor.register_forward_hook(lambda module, inputs, features: seen.append(features.dense))
    observation, _ = gym.make(task).reset(seed=0)
    for mission in (observation["mission"], observation["mission"].upper(), "do something else"):
        policy.act(observation | {"mission": mission})
    assert torch.equal(seen[0], seen[1]) and not torch.equal(seen[0], seen[2])
    with pytest.raises(ConfigError, match=r"observation\['mission'\]"):
        policy.act(observation | {"mission": None})


@pytest.mark.parametrize(
    ("keys", "message"), [(["mision"], "Did you mean mission"), (["mission", "room"], "whole observation")]
)
def test_hiding_a_missing_key_or_everything_is_refused(keys, message):
    with pytest.raises(ConfigError, match=message):
        PPO(TASK, PPO.Config(ignore_obs=keys))
