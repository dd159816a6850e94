import numpy as np
import pytest
import torch
from toy_envs import Counter

from scoutrl.algos import IQL, RLPD, CalQL
from scoutrl.core import ConfigError
from scoutrl.core.datasets import Dataset
from scoutrl.envs import make
from scoutrl.rewards import E3B, ETD, RND, EpisodicCount, GlobalCount, PotentialShaping, Reward, Sum

LENGTHS = [3, 17, 1, 9, 6]


def walks():
    """Episodes of unequal lengths over a few places, without rewards. Returns the places arrived at too."""
    random, ends = np.random.default_rng(0), np.cumsum(LENGTHS) - 1
    obs, after = np.float32(20 * random.integers(3, size=(2, sum(LENGTHS), 1)))
    truncated = np.isin(np.arange(len(obs)), ends)
    obs[1:][~truncated[:-1]] = after[:-1][~truncated[:-1]]
    actions = random.integers(2, size=len(obs))
    return Dataset.from_arrays(obs, actions, None, None, truncated, after, {"height": obs[:, 0]}), after[:, 0]


class PaysForOne(Reward):
    def score(self, batch):
        return (batch.action == 1).float()


class Undefined(Reward):
    def score(self, batch):
        return 1 / batch.reward


@pytest.mark.parametrize("lanes", [1, 4, 5, 64])
def test_episodic_memory_sees_each_episode_in_order_however_the_data_is_divided(lanes, tiny):
    data, places = walks()
    agent = tiny(IQL, data, env=make(Counter, lanes), reward=EpisodicCount(1.0))
    episodes = np.split(places, np.cumsum(LENGTHS)[:-1])
    visits = [list(each[: t + 1]).count(each[t]) for each in episodes for t in range(len(each))]
    np.testing.assert_allclose(agent.logged.rewards, np.float32(visits) ** -0.5, rtol=1e-6)
    assert not agent.objective.reward.history.any()


def test_global_counts_are_of_the_whole_dataset(tiny):
    data, places = walks()
    agent = tiny(IQL, data, env=make(Counter, 4), reward=GlobalCount(1.0))
    np.testing.assert_allclose(agent.logged.rewards, (places == places[:, None]).sum(1) ** -0.5, rtol=1e-6)


def test_data_without_rewards_becomes_usable_and_stays_as_it_was(tiny):
    data, _ = walks()
    with pytest.raises(ConfigError, match=r"has no rewards.*reward="):
        tiny(IQL, data)
    agent, rows = tiny(IQL, data, {"lr": 0.02, "gamma": 0.0, "tau": 0.2}, reward=PaysForOne()), []
    agent.learn(150, progress=False, callback=rows.append)
    assert [agent.policy.act(np.float32([place])) for place in (0, 20, 40)] == [1, 1, 1]
    assert rows[0]["reward/pays_for_one"] == pytest.approx(data.action.float().mean().item())
    assert not data.reward.any()


def test_learned_bonuses_train_on_the_dataset(pendulum, tiny):
    reward = Sum(RND(hidden=(8,), batch_size=64), E3B(hidden=(8,), features=4, batch_size=64), ETD())
    agent = tiny(CalQL, pendulum, reward=reward, task_weight=0)
    assert reward.parts[0].optimizer.count > 0 and (agent.logged.rewards > 0).all()


def test_logged_and_played_steps_get_the_same_reward_transform(toys, tiny):
    data = toys.logged(Counter(), lambda random, *_: random.integers(2), 4)
    settings = {"reward_scale": 10.0, "reward_shift": -1.0, "batch_size": 64}
    options = {"env": Counter, "reward": PaysForOne(2.0), "task_weight": 3.0}
    size = (3 + 2 * data.action.double()).square().mean().sqrt().item()

    agent, batches = tiny(IQL, data, settings, **options), []
    agent.update = lambda batch: batches.append(batch) or {}
    agent.learn(1, online_steps=1, progress=False)
    assert [len(batch.index) for batch in batches[:2]] == [64, 32]
    for batch in batches:
        torch.testing.assert_close(batch.reward, 10 * (3 + 2.0 * batch.action[:, 0]) / size - 1)

    agent, batches = tiny(RLPD, data, settings, **options | {"reward": PaysForOne(2.0)}), []
    agent.update = lambda batch: batches.append(batch) or {}
    agent.learn(30, progress=False)
    size = size**2 / (3 + 2 * data.action.double()).mean().item()
    torch.testing.assert_close(batches[-1].reward, 10 * (3 + 2.0 * batches[-1].action[:, 0]) / size - 1)


def test_a_field_must_be_in_the_dataset_and_for_going_online_in_the_environment_too(toys, tiny):
    data, places = walks()
    agent = tiny(IQL, data, {"gamma": 1.0}, env=Counter, reward=PotentialShaping("height"))
    assert agent.logged.rewards[0] == places[0] - data.read(torch.tensor([0])).obs.item()
    with pytest.raises(ConfigError, match=r"'height'.*cannot score newly played"):
        agent.learn(1, online_steps=1)
    bare = Dataset.from_arrays(np.zeros((3, 3)), [[0.1], [0.2]], [0, 0], [0, 1], name="bare")
    with pytest.raises(ConfigError, match=r"'step_count', which bare lacks"):
        tiny(IQL, bare, env="Pendulum-v1", reward=PotentialShaping("step_count"))


def test_a_reward_that_is_not_finite_is_refused_with_its_place(tiny):
    with pytest.raises(ConfigError, match=r"episode 0, step 0.*gives inf"):
        tiny(IQL, walks()[0], reward=Undefined())
