import math

import numpy as np
import pytest
import torch
from design_support import Slider
from gymnasium import spaces
from reward_support import bound, feed, rollout

from scoutrl.algos import PPO, evaluate
from scoutrl.core.datasets import Dataset
from scoutrl.core.errors import ConfigError
from scoutrl.rewards import GAIL, Explors, SuccessClassifier
from scoutrl.rewards.learned.explors import guidance_objective

LINE = spaces.Box(-9, 9, (1,))
QUICK = PPO.Config(rollout_steps=20, epochs=4, minibatch_size=160, lr=0.01, hidden=(8,), gamma=0.8)


def demonstrations(speed, terminates=False):
    places = np.float32(np.tile(0.1 * speed * np.arange(11), 4)[:, None])
    ends = {"terminated" if terminates else "truncated": np.arange(40) % 10 == 9}
    return Dataset.from_arrays(places, np.full((40, 1), speed, np.float32), **ends)


def trained_return(reward):
    with PPO(Slider, QUICK, reward=reward, num_envs=8, device="cpu") as agent:
        agent.learn(2400, progress=False)
    return evaluate(agent.policy, Slider, episodes=4).mean


@pytest.mark.parametrize("speed", [0.8, -0.8])
def test_gail_follows_its_demonstrator_whatever_the_task_pays(speed):
    assert trained_return(GAIL(demonstrations(speed), hidden=(16,), lr=0.01)) == pytest.approx(
        10 * speed, abs=3
    )


def test_a_classifier_leads_to_its_examples():
    assert trained_return(SuccessClassifier(np.float32([[-0.9], [-1.0]]), hidden=(16,), lr=0.01)) < -6
    assert trained_return(SuccessClassifier(demonstrations(0.9), hidden=(16,), lr=0.01)) > 2


def own_steps(terminates):
    ends = (torch.arange(64) % 4 == 3)[:, None].expand(64, 4) & terminates
    return rollout(torch.full((64, 4, 1), -1.0), action=-torch.ones(64, 4, 1), terminated=ends)


def gail_after(data, steps, **options):
    reward = bound(
        GAIL(data, hidden=(16,), lr=0.01, **options), LINE, Slider.action_space, 4, gamma=0.9, limit=20
    )
    for _ in range(4):
        feed(reward, steps)
    return reward


def test_the_penalty_bounds_the_slope_between_the_two_sides():
    def slope(penalty):
        model = gail_after(demonstrations(1.0), own_steps(False), penalty=penalty).model
        inputs = {
            "before": {"obs": torch.linspace(-1, 0.5, 20)[:, None]},
            "action": torch.linspace(-1, 1, 20)[:, None],
        }
        features = model.preprocessor(inputs)
        return (
            torch.autograd.grad(
                model.from_features(features._replace(dense=features.dense.requires_grad_())).sum(),
                features.dense,
            )[0]
            .norm(dim=1)
            .max()
        )

    assert slope(10) < 1.2 < 2 < slope(0)


def test_ending_is_paid_only_if_the_demonstrations_end():
    def worth_of_ending(theirs, ours):
        reward = gail_after(demonstrations(1.0, theirs), own_steps(ours))
        paid = feed(reward, own_steps(True), learn=False)
        return (paid[3, 0] - paid[2, 0]).item()

    assert worth_of_ending(True, False) > 9 * math.log(2) * 2
    assert worth_of_ending(False, True) < 0.2


def test_demonstrations_that_reach_the_time_limit_do_not_reward_falling(tmp_path):
    # CartPole can terminate. These episodes have one flag for both endings, and only the last one fell.
    states = np.float32(np.random.default_rng(0).normal(0, 0.1, (35, 4)))
    done = np.isin(np.arange(34), [9, 19, 29, 33])
    arrays = {"observations": states[:-1], "next_observations": states[1:], "actions": np.arange(34) % 2}
    np.savez(tmp_path / "demonstrations.npz", **arrays, dones=done)
    reward = GAIL(tmp_path / "demonstrations.npz", hidden=(4,))
    PPO("CartPole-v1", reward=reward, env_kwargs={"max_episode_steps": 10}, num_envs=2, device="cpu")
    assert reward._examples[1].nonzero().tolist() == [[33]]


def test_the_tasks_time_limit_settles_resets_that_the_demonstrations_do_not_mark(tmp_path):
    states = np.repeat(np.r_[0:30, 0:30] / 200, 4).reshape(60, 4)
    np.savez(tmp_path / "demonstrations.npz", observations=states, actions=np.arange(60) % 2)
    reward = GAIL(tmp_path / "demonstrations.npz", hidden=(4,))
    PPO("CartPole-v1", reward=reward, env_kwargs={"max_episode_steps": 30}, num_envs=2, device="cpu")
    assert len(reward._examples[1]) == 58


def test_demonstrations_that_do_not_fit_are_refused():
    with pytest.raises(ConfigError, match="has 4"):
        PPO(Slider, reward=GAIL(demonstrations(1), episodes=5))
    with pytest.raises(ConfigError, match=r"the field 'x', which .* lacks"):
        PPO(Slider, reward=GAIL(demonstrations(1), fields=["x"]))
    with pytest.raises(ConfigError, match="finite"):
        PPO(Slider, reward=SuccessClassifier(np.float32([[np.nan]])))


def test_the_objective_of_explors():
    rewards, policy, taken = (
        torch.tensor([[1.0, 3.0]]),
        torch.tensor([[0.25, 0.75]]),
        torch.tensor([[1.0, 0.0]]),
    )
    assert guidance_objective(rewards, policy, taken, torch.tensor([2.0])) == 0.25 * 2 * (1 - 2.5)


def choices(seed, paid_for):
    generator = torch.Generator().manual_seed(seed)
    action, states = (torch.randint(size, (128, 8), generator=generator) for size in (2, 9))
    return rollout(
        states, action=action, reward=(action == paid_for).float(), terminated=torch.ones(128, 8).bool()
    )


def test_explors_learns_only_from_the_tasks_reward():
    idle, guided = (bound(Explors(), num_envs=8) for _ in range(2))
    for seed in range(6):
        steps = choices(seed, paid_for=1)
        feed(idle, rollout(steps.obs, action=steps.action))
        feed(guided, steps)
    assert not idle.terms(steps.flatten())["explors"].any()
    learned = guided.terms(steps.flatten())["explors"]
    assert torch.equal(learned > 0, steps.action.flatten() == 1) and learned.abs().max() <= 0.01


def test_the_bonus_of_explors_falls_with_visits_and_is_nothing_at_the_end():
    steps = rollout([[1], [1], [1], [2]], terminated=torch.tensor([[0], [0], [0], [1]]).bool())
    assert feed(bound(Explors(bonus=2), num_envs=1), steps)[:, 0].tolist() == [1, 1, 1, 0]
    with pytest.raises(ConfigError, match="Discrete"):
        bound(Explors(), actions=LINE)
