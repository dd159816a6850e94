"""Fields that only SAC's critics see."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from runs import assert_same_run
from toy_envs import HiddenWage

from scoutrl.algos import SAC, load_policy
from scoutrl.core.policy.value_function import ValueFunction


# Cut by a time limit, the wage would be paid for ever. The next episode's wage would give 0.5 and 1.5.
@pytest.mark.parametrize(
    ("terminate", "actions", "values"),
    [(True, gym.spaces.Discrete(2), [0, 1]), (False, gym.spaces.Box(-1, 1, (1,)), [0, 2])],
)
def test_the_critics_learn_from_a_hidden_field_and_bootstrap_from_the_final_one(
    terminate, actions, values, tmp_path
):
    settings = {"hidden": (16,), "batch_size": 32, "warmup_steps": 50, "updates_per_step": 0.5, "lr": 0.01}
    config = SAC.Config(critic_fields=["wage"], gamma=0.5, tau=0.2, entropy_backup=False, **settings)
    with SAC(
        functools.partial(HiddenWage, terminate, actions), config, num_envs=4, run_dir=tmp_path
    ) as agent:
        agent.learn(400, progress=False, eval_episodes=1)
    assert agent.critic_fields.normalizer.shift.item() == pytest.approx(0.5, abs=0.1)
    found = ValueFunction.load(tmp_path)(torch.zeros(2, 1), {"wage": torch.tensor([0.0, 1.0])})
    assert found.tolist() == pytest.approx(values, abs=0.1)
    assert actions.contains(load_policy(tmp_path / "policy.pt").act(np.zeros(1, np.float32)))


def test_a_run_with_critic_fields_resumes_exactly(tmp_path):
    settings = {"hidden": (8,), "batch_size": 8, "warmup_steps": 20, "buffer_size": 200, "layer_norm": True}
    config = SAC.Config(critic_fields=["pole_angle"], **settings)
    for name, budgets in {"whole": [100], "parts": [50, 100]}.items():
        for steps in budgets:
            agent = SAC("CartPole-v1", config, num_envs=5, run_dir=tmp_path / name)
            agent.learn(steps, eval_episodes=0, log_every=50, progress=False)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
