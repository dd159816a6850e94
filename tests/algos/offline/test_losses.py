"""Each loss against values worked out by hand."""

import math

import numpy as np
import pytest
import torch

from scoutrl.algos import BC, CQL, IQL, TD3BC, CalQL, ReBRAC
from scoutrl.algos.off_policy.batch import make_batch
from scoutrl.algos.offline.cal_ql import returns_to_go
from scoutrl.algos.offline.cql import conservative_penalty
from scoutrl.algos.offline.iql import expectile_loss, weighted_imitation_loss
from scoutrl.core.datasets import Dataset

RAW = {"gamma": 0.5, "normalize_reward": False, "holdout": 0.0}


def two_steps(actions):
    """Rewards 1 and 2, and then a termination."""
    bounds = (-1, 1) if isinstance(np.ravel(actions)[0], float) else None
    return Dataset.from_arrays([[0.0], [1.0], [2.0]], actions, [1.0, 2.0], [0, 1], action_space=bounds)


def losses(agent):
    batch = make_batch(agent.logged.at(torch.arange(2)), agent.policy, agent.reward_scale, agent.generator)
    return {name: value.tolist() for name, value in agent.losses(batch).items()}


@torch.no_grad()
def fix(agent, *, q=(), target_q=(), slope=0.0, outputs=0.0):
    """Make the policy's last layer give `outputs`, and each critic its entry of `q` plus slope × action."""
    for parameter in agent.policy.parameters():
        parameter.zero_()
    head = next(each for each in agent.policy.head.children())
    head.bias += torch.tensor(outputs)
    if hasattr(agent, "target_actor"):
        agent.target_actor.follow(1.0)
    for critics, values in ((agent.critics, q), (agent.target_critics.network, target_q)) if q else ():
        for parameter in critics.parameters():
            parameter.zero_()
        critics.biases[-1] += torch.tensor(values).view(2, 1, -1)
        if slope:  # one hidden unit holds action + 1
            critics.weights[0][:, -1, 0] = critics.biases[0][:, 0, 0] = 1
            critics.weights[1][:, 0, 0] = slope
            critics.biases[1] -= slope
    return agent


def test_expectile_loss_weights_underestimates_more():
    assert expectile_loss(torch.tensor([2.0, -1.0]), 0.75) == (0.75 * 4 + 0.25 * 1) / 2


def test_imitation_weights_are_exponential_and_capped():
    loss = weighted_imitation_loss(torch.tensor([-1.0, -2.0]), torch.tensor([math.log(3) / 2, 1e3]), 2.0, 5.0)
    assert loss.item() == pytest.approx((3 * 1 + 5 * 2) / 2)


def test_the_penalty_divides_each_proposal_by_its_density():
    proposed, density = torch.tensor([[[2.0], [3.0]]]).log(), torch.tensor([[0.5], [0.25]])
    penalty = conservative_penalty(proposed, density.log(), torch.tensor([[1.0]]))
    assert penalty.item() == pytest.approx(math.log(2 / 0.5 + 3 / 0.25) - 1)


def test_bc(tiny):
    agent = fix(tiny(BC, two_steps([[0.5], [-1.0]])), outputs=math.atanh(0.25))
    assert losses(agent)["actor_loss"] == pytest.approx((0.25**2 + 1.25**2) / 2)
    agent = fix(tiny(BC, two_steps([0, 1])), outputs=[0.0, math.log(3)])
    assert losses(agent)["actor_loss"] == pytest.approx(-(math.log(0.25) + math.log(0.75)) / 2)


def test_td3_bc(tiny):
    agent = tiny(TD3BC, two_steps([[0.5], [-1.0]]), RAW | {"target_noise": 0.0})
    found = losses(fix(agent, q=[-3.0, -5.0], target_q=[6.0, 4.0], slope=2.0, outputs=math.atanh(0.5)))
    # The next action is 0.5, so the targets are 1 + 0.5 × (4 + 1), and 2. The values are (-2, -5), (-4, -7).
    assert found["target_value"] == pytest.approx((3.5 + 2) / 2)
    assert found["critic_loss"] == pytest.approx((5.5**2 + 7**2 + 7.5**2 + 9**2) / 4)
    assert found["actor_loss"] == pytest.approx((0 + 1.5**2) / 2 + 2.5)


def test_target_noise_is_clipped(tiny):
    agent = tiny(TD3BC, two_steps([[0.5], [-1.0]]), RAW | {"target_noise": 1e6, "target_noise_clip": 0.25})
    found = losses(fix(agent, q=[0.0, 0.0], target_q=[0.0, 0.0], slope=8.0))
    assert abs(found["target_value"] - 1.5) == pytest.approx(0.5 * 8 * 0.25 / 2)


def test_rebrac(tiny):
    settings = {"target_noise": 0.0, "layer_norm": False, "actor_penalty": 0.1, "critic_penalty": 0.4}
    agent = tiny(ReBRAC, two_steps([[0.5, 0.0], [-1.0, 0.5]]), RAW | settings)
    found = losses(fix(agent, q=[3.0, -5.0], target_q=[6.0, 4.0]))
    # The data's next action is at a squared distance of 1.25 from the actor's.
    assert found["target_value"] == pytest.approx((1 + 0.5 * (4 - 0.4 * 1.25) + 2) / 2)
    assert found["actor_loss"] == pytest.approx(0.1 * (0.25 + 1.25) / 2 + 1)


def test_rebrac_takes_no_next_action_from_another_episode(tiny):
    data = Dataset.from_arrays([[0.0], [1.0]], [[0.5], [-1.0]], [1.0, 2.0], [0, 0], [1, 1], [[1.0], [2.0]])
    agent = tiny(ReBRAC, data, RAW | {"target_noise": 0.0, "critic_penalty": 100.0})
    assert losses(fix(agent, q=[0.0, 0.0], target_q=[6.0, 4.0]))["target_value"] == pytest.approx(1.5 + 2)


def test_iql(tiny):
    agent = tiny(IQL, two_steps([[0.5], [-1.0]]), RAW | {"expectile": 0.8, "beta": 0.5})
    fix(agent, q=[1.0, 2.0], target_q=[6.0, 4.0], slope=2.0)
    with torch.no_grad():
        agent.value.value.weight.zero_()
        agent.value.value.bias.fill_(3.0)
    found = losses(agent)  # the advantages are 5 - 3 and 2 - 3, and the targets 2.5 and 2
    assert found["value_loss"] == pytest.approx((0.8 * 4 + 0.2 * 1) / 2)
    assert found["critic_loss"] == pytest.approx((0.5**2 + 3**2 + 0.5**2 + 2**2) / 4)
    surprise = [a**2 / 2 + math.log(2 * math.pi) / 2 for a in (0.5, -1.0)]
    assert found["actor_loss"] == pytest.approx((math.e * surprise[0] + math.exp(-0.5) * surprise[1]) / 2)


def test_discrete_cql(tiny):
    agent = tiny(CQL, two_steps([0, 1]), RAW)
    q = [[0.0, math.log(3)]] * 2
    found = losses(fix(agent, q=q, target_q=[[4.0, 9.0], [5.0, 8.0]], outputs=[0.0, math.log(3)]))
    assert found["conservative_penalty"] == pytest.approx(math.log(4) - math.log(3) / 2)
    assert found["target_value"] == pytest.approx((1 + 0.5 * (0.25 * 4 + 0.75 * 8) + 2) / 2)
    entropy = math.log(4) - 0.75 * math.log(3)
    assert found["actor_loss"] == pytest.approx(-0.75 * math.log(3) - entropy)


@pytest.mark.parametrize(("algo", "policy_values"), [(CQL, [1.0, 1.0]), (CalQL, [1 + 0.5 * 2, 2.0])])
def test_continuous_cql_and_its_calibration(algo, policy_values, tiny, monkeypatch):
    agent = fix(tiny(algo, two_steps([[0.5], [-1.0]]), RAW), q=[1.0, 1.0], target_q=[6.0, 4.0])
    monkeypatch.setattr(agent, "_propose", lambda *_: (torch.zeros(4, 1), torch.full((4,), math.log(2))))
    found = losses(agent)
    assert found["target_value"] == pytest.approx((1 + 0.5 * 4 + 2) / 2)  # without any entropy
    sums = [2 * math.e / 0.5 + 4 * math.exp(value) / 2 for value in policy_values]
    assert found["conservative_penalty"] == pytest.approx(sum(map(math.log, sums)) / 2 - 1)


def test_returns_to_go_stop_at_ends_and_only_a_cost_outlasts_a_time_limit():
    rewards = torch.tensor([1.0, -2.0, -1.0, 4.0, 1.0, -3.0])
    terminated, truncated = torch.tensor([[0, 1, 0, 0, 0, 0], [0, 0, 0, 1, 0, 1]]).bool()
    assert returns_to_go(rewards, terminated, truncated, 0.5).tolist() == [0, -2, 1, 4, -2, -6]
