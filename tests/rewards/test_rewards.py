import dataclasses
import functools

import pytest
import torch
from gymnasium import spaces
from runs import assert_identical
from toy_envs import Corridor, Counter

from scoutrl.algos import PPO
from scoutrl.core import ConfigError, Field
from scoutrl.envs import make
from scoutrl.rewards import EpisodicCount, PotentialShaping, Product, Reward, RewardContext, Sum, Transition

CONTEXT = RewardContext(
    observation_space=spaces.Discrete(9),
    action_space=spaces.Discrete(2),
    fields={"height": Field("m"), "position": Field("m", (2,))},
    num_envs=2,
    max_episode_steps=10,
    gamma=0.5,
    device=torch.device("cpu"),
    seed=0,
)


def bound(reward):
    reward.bind(CONTEXT)
    return reward


def moves(before, after, terminated=(False, False), truncated=(False, False)):
    before, after = torch.tensor(before), torch.tensor(after)
    return Transition(
        obs=before,
        action=torch.zeros(2),
        reward=torch.zeros(2),
        next_obs=after,
        terminated=torch.tensor(terminated),
        truncated=torch.tensor(truncated),
        fields={"height": before.float()},
        next_fields={"height": after.float()},
    )


def terms(reward, step):
    return {
        k: v.tolist() for k, v in reward.terms(dataclasses.replace(step, note=reward.observe(step))).items()
    }


@pytest.mark.parametrize("potential", ["height", lambda s: s.obs.float()])
def test_shaping_drops_the_potential_at_a_termination_but_not_at_a_time_limit(potential):
    step = moves([2, 2], [6, 6], terminated=(True, False), truncated=(False, True))
    assert bound(PotentialShaping(potential)).score(step).tolist() == [-2, 1]


def test_shaping_telescopes_over_an_episode():
    shaping, path = bound(PotentialShaping("height")), [3, 8, 1, 4]
    rewards = [shaping.score(moves([path[t]] * 2, [path[t + 1]] * 2))[0] for t in range(3)]
    assert sum(0.5**t * reward for t, reward in enumerate(rewards)) == 0.5**3 * 4 - 3


@pytest.mark.parametrize(
    ("first_visit", "expected"),
    [(True, [[1, 1], [1, 0], [0, 0], [1, 0]]), (False, [[1, 1], [1, 2**-0.5], [2**-0.5, 3**-0.5], [1, 0.5]])],
)
def test_counts_are_per_episode_and_per_environment(first_visit, expected):
    count = bound(EpisodicCount(1, first_visit=first_visit))
    visits = [(0, False), (1, False), (0, True), (0, False)]
    for (state, ends), bonuses in zip(visits, expected, strict=True):
        step = moves([0, 0], [state, 0], truncated=(ends, False))
        assert terms(count, step)["episodic_count"] == pytest.approx(bonuses)


def test_a_count_remembers_only_its_latest_steps():
    count = bound(EpisodicCount(memory=2))
    assert [count.observe(moves([0, 0], [state] * 2))[0] for state in (1, 2, 1, 1)] == [1, 1, 1, 2]


def test_sums_log_each_term_and_products_multiply():
    step = moves([2, 0], [6, 8])
    total = bound(Sum(EpisodicCount(0.5), EpisodicCount(3), PotentialShaping("height"), weight=2))
    assert terms(total, step) == {
        "episodic_count": [1, 1],
        "episodic_count_2": [6, 6],
        "potential_shaping": [2, 8],
    }
    product = bound(Product(EpisodicCount(0.5), PotentialShaping("height")))
    assert list(terms(product, step).values()) == [[0.5, 2]]


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (PotentialShaping("hieght"), "Did you mean height"),
        (PotentialShaping("position"), r"shape \(2,\)"),
        (PotentialShaping(lambda s: s.obs.unsqueeze(1)), r"shape \(2,\); got shape \(2, 1\)"),
        (PotentialShaping(lambda s: s.speed), r"fields=\['speed'\]"),
    ],
)
def test_a_misused_potential_is_explained(reward, message):
    with pytest.raises(ConfigError, match=message):
        bound(reward).score(moves([0, 0], [0, 0]))


def test_a_bonus_enters_before_the_advantages_and_is_logged_apart():
    class AtTheEnd(Reward):
        def score(self, batch):
            return batch.ended.float()

    config = PPO.Config(rollout_steps=3, gamma=0.5, gae_lambda=1, normalize_reward=False, lr=1e-12)
    env, rows = make(functools.partial(Counter, length=3, terminate=True)), []
    agent = PPO(env, config, reward=AtTheEnd(), task_weight=0)
    agent.learn(3, callback=rows.append, progress=False)
    assert agent._prepare_batch()[0].value_target.tolist() == pytest.approx([0.25, 0.5, 1], abs=1e-6)
    assert (rows[0]["reward/at_the_end"], rows[0]["reward/task"]) == pytest.approx((1 / 3, 0))
    assert rows[0]["episode_return"] == 3


def test_weight_zero_reproduces_the_plain_learner():
    rewards = (None, Sum(EpisodicCount(0), PotentialShaping("agent_direction", weight=0)))
    agents = [
        PPO("MiniGrid-DoorKey-5x5-v0", PPO.Config(rollout_steps=16), num_envs=4, reward=r) for r in rewards
    ]
    for agent in agents:
        agent.learn(640, progress=False)
    assert_identical(*(agent.policy.state_dict() for agent in agents))


def test_shaping_solves_a_task_whose_reward_is_too_far_away():
    def best_return(reward):
        agent = PPO(Corridor, PPO.Config(rollout_steps=64, lr=0.01, hidden=(8,)), reward=reward)
        rows = []
        agent.learn(4000, callback=rows.append, progress=False)
        return max(row.get("episode_return", 0) for row in rows)

    assert best_return(None) == 0
    assert best_return(PotentialShaping(lambda s: s.obs[:, 0])) > 0.8


def test_the_count_alone_makes_an_agent_cover_more_ground():
    count = EpisodicCount(1, fields=["agent_position"], first_visit=True)
    config, rows = PPO.Config(rollout_steps=64, minibatch_size=512, lr=2e-3, normalize_reward=True), []
    agent = PPO("MiniGrid-FourRooms-v0", config, num_envs=32, reward=count, task_weight=0, device="cpu")
    agent.learn(40_000, callback=rows.append, progress=False)
    assert rows[-1]["reward/episodic_count"] > 2 * rows[1]["reward/episodic_count"]
