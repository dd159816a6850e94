"""The arithmetic of the learned bonuses and of their composition."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from reward_support import bound, feed, rollout

from scoutrl.algos import PPO
from scoutrl.core import ConfigError
from scoutrl.core.spaces import observation_leaves
from scoutrl.rewards import (
    E3B,
    ICM,
    RIDE,
    RND,
    Bonus,
    BonusProduct,
    Count,
    EpisodicCount,
    Normalized,
    NovelD,
    Reward,
    Scheduled,
    Sum,
)
from scoutrl.rewards.bonuses.ellipse import Ellipse
from scoutrl.rewards.common.embedding import Embedding, TwoLayers
from scoutrl.rewards.common.history import History


class Successor(Reward):
    def score(self, batch):
        return batch.next_obs.float()


class Stub(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, states):
        return self.function(states["obs"].float())


def scores(bonus, before, after, ended):
    """Of one environment, with no statistics and no learning."""
    result = []
    for step in zip(before, after, ended, strict=True):
        step = rollout([[step[1]]], [[step[0]]], ended=[[step[2]]]).flatten()
        result.append(bonus.score(type(step)(**vars(step) | {"note": bonus.observe(step)})).item())
    return result


def test_rnd_knows_what_it_was_trained_on_and_leaves_its_target_alone():
    rnd = bound(RND(1, batch_size=25, lr=3e-3, train_share=1.0), spaces.Discrete(50), num_envs=25)
    target = [each.clone() for each in rnd.network.target.parameters()]
    feed(rnd, rollout(torch.arange(25).repeat(300, 1)))
    errors = rnd.novelty(rollout([list(range(50))]).flatten())
    assert errors[25:].min() > 20 * errors[:25].max()
    assert all(map(torch.equal, target, rnd.network.target.parameters()))


def test_icm_learns_the_action_and_ignores_noise():
    generator = torch.Generator().manual_seed(0)

    def walk(length):
        before, after = torch.randn(2, length, 64, 4, generator=generator)
        action = torch.randint(2, (length, 64), generator=generator)
        after[..., 0] = before[..., 0] + action - 0.5
        return rollout(after, before, action)

    icm = bound(ICM(batch_size=64, lr=3e-3), spaces.Box(-9, 9, (4,)), num_envs=64)
    feed(icm, walk(400))
    test = walk(8).flatten()
    start, end = icm.network({"obs": test.obs}), icm.network({"obs": test.next_obs})
    assert (icm.network.inverse(torch.cat([start, end], 1)).argmax(1) == test.action).float().mean() > 0.95
    moved, jittered = ((icm.network({"obs": test.obs + torch.eye(4)[i]}) - start).norm() for i in (0, 1))
    assert moved > 2 * jittered


def test_noveld_pays_for_a_rise_in_novelty_once_an_episode():
    noveld = bound(NovelD(), num_envs=1)
    noveld.parts[1].network = Stub(torch.square)
    assert scores(noveld, [1, 4, 1, 1], [2, 1, 2, 2], [0, 0, 1, 0]) == [1.5, 0, 0, 1.5]


def test_ride_divides_the_change_by_the_root_of_the_visits():
    ride = bound(RIDE(), num_envs=1)
    ride.parts[1].network = Stub(lambda state: torch.stack([3 * state, 4 * state], 1))
    assert scores(ride, [0, 1, 3], [1, 3, 1], [0, 0, 0]) == pytest.approx([5, 10, 10 / 2**0.5])


def test_e3b_counts_one_hot_states():
    ellipse, eye = Ellipse(1, 3, 0.1), torch.eye(3)
    steps = [(0, False), (0, False), (1, False), (0, True), (0, False), (0, False)]
    bonuses = [ellipse(eye[[state]], torch.tensor([ends])).item() for state, ends in steps]
    assert bonuses == pytest.approx([0, 1 / 1.1, 10, 1 / 2.1, 0, 1 / 1.1], rel=1e-4)


def test_e3b_equals_a_direct_solve_over_a_long_episode():
    embedded = np.random.default_rng(0).normal(size=(1000, 2, 8))
    ellipse, never = Ellipse(2, 8, 0.1), torch.zeros(2, dtype=torch.bool)
    bonuses = [ellipse(torch.tensor(row).float(), never)[1].item() for row in embedded]
    for t in (1, 5, 50, 999):
        earlier, now = embedded[:t, 1], embedded[t, 1]
        assert bonuses[t] == pytest.approx(
            now @ np.linalg.solve(0.1 * np.eye(8) + earlier.T @ earlier, now), rel=2e-3
        )


def test_the_running_return_runs_along_time_and_across_episodes():
    normalized = bound(Normalized(Successor(), by="return"))
    values = feed(normalized, rollout([[1, 8], [2, 0], [4, 4]], ended=[[1, 0], [0, 0], [0, 1]]))
    assert values[0].tolist() == pytest.approx([1, 8] / np.std([1, 2.5, 5.25, 8, 4, 6]), rel=1e-3)


@pytest.mark.parametrize(("by", "size"), [("mean", 3), ("std", 5**0.5)])
def test_normalising_divides_without_centring(by, size):
    values = feed(bound(Normalized(Successor(), by=by, weight=2)), rollout([[0, 2], [4, 6]]))
    assert values.flatten().tolist() == pytest.approx(np.array([0, 4, 8, 12]) / size, rel=1e-3)


def test_rescaling_a_factor_leaves_the_normalised_product_alone():
    class Scaled(Bonus):
        def __init__(self, factor):
            super().__init__(None, "none")
            self.factor = factor

        def novelty(self, batch):
            return self.factor * batch.next_obs.float()

    steps = rollout([[1, 2], [1, 5], [3, 2]])
    first, second = (
        feed(bound(BonusProduct(episodic=EpisodicCount(), lifelong=Scaled(k)), limit=6), steps)
        for k in (1, 1000)
    )
    torch.testing.assert_close(first, second)
    assert first.mean() == pytest.approx(0.25 / 2)  # a share of a prize of 1, over two steps


@pytest.mark.parametrize(
    ("shape", "expected"), [("linear", [2.5, 2, 1.5, 1, 1]), ("cosine", [2.707, 2, 1.293, 1, 1])]
)
def test_a_schedule_follows_the_steps_and_then_holds(shape, expected):
    scheduled = bound(Scheduled(Successor(), steps=8, start=3, end=1, shape=shape))
    assert [feed(scheduled, rollout([[1, 1]]))[0, 0] for _ in range(5)] == pytest.approx(expected, abs=1e-3)


def test_wrapped_terms_keep_their_names_and_streams():
    total = bound(Sum(Scheduled(Sum(RND(), Successor()), steps=5), Normalized(RND())))
    streams = {
        name: stream for name, (stream, _) in total.streamed_terms(rollout([[1, 2]]).flatten()).items()
    }
    assert streams == {"rnd": "intrinsic", "successor": "task", "rnd_2": "intrinsic"}


@pytest.mark.parametrize(
    "build", [Count, RND, ICM, RIDE, NovelD, E3B, BonusProduct, lambda: Count(capacity=5)]
)
def test_permuting_the_environments_changes_no_bonus(build):
    generator, order = torch.Generator().manual_seed(0), torch.tensor([2, 0, 3, 1])
    plain, permuted = (bound(build(), num_envs=4) for _ in range(2))
    for _ in range(3):
        before, after, action = torch.randint(9, (3, 8, 4), generator=generator)
        steps = rollout(after, before, action % 2, ended=action > 6)
        expected = feed(plain, steps)[:, order]
        torch.testing.assert_close(
            feed(permuted, steps.map(lambda v: v[:, order])), expected, rtol=1e-3, atol=1e-6
        )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bound(E3B(), actions=spaces.Discrete(1)), "telling actions apart"),
        (lambda: bound(RIDE(), actions=spaces.Box(1, 1, (2,))), "telling actions apart"),
        (lambda: bound(Count(fields=["speed"])), "field 'speed'"),
        (lambda: bound(RND(fields=["speed"])), "field 'speed'"),
        (lambda: bound(Count(capacity=10**13)), "Lower reward.capacity"),
        (lambda: BonusProduct(lifelong="rdn"), "Did you mean rnd"),
        (lambda: RND(normalize="max"), "must be one of"),
        (lambda: Sum(once := RND(), Scheduled(once, steps=1)), "only once"),
    ],
)
def test_a_bonus_that_cannot_work_is_refused(build, message):
    with pytest.raises(ConfigError, match=message):
        build()


def test_a_history_keeps_the_latest_steps_in_order_and_survives_saving():
    history, copy = History(rows=8), History(rows=8)
    for part in torch.arange(22).view(11, 2).split([1, 2, 6, 2]):
        history.add({"a": part})
    copy.load_state_dict(history.state_dict())
    for each in (history, copy):
        assert each.at(torch.arange(len(each)), torch.tensor(1))["a"].tolist() == [15, 17, 19, 21]


@pytest.mark.parametrize(("share", "updates"), [(None, 8), (1.0, 32), (0.01, 4)])
def test_networks_learn_from_a_share_of_each_rollout(share, updates):
    bonus = RND(batch_size=4, train_share=share)
    PPO("CartPole-v1", PPO.Config(rollout_steps=32), reward=bonus, num_envs=4).learn(1, progress=False)
    assert bonus.optimizer.count == updates


@pytest.mark.parametrize("bonus", [RND, E3B])
def test_a_share_of_a_rollout_is_what_a_resumed_run_had(bonus, tmp_path):
    for steps, given in ((8, {"train_share": 0.5}), (16, {})):
        agent = PPO(
            "CartPole-v1",
            PPO.Config(rollout_steps=4),
            reward=bonus(**given),
            num_envs=2,
            run_dir=tmp_path,
            allow_code_change=True,
        )
        agent.learn(steps, eval_episodes=0, progress=False)
    assert agent.objective.reward.train_share == 0.5


def test_the_ellipses_kernel_equals_its_steps_in_torch():
    generator = torch.Generator().manual_seed(0)
    embedded, ended = torch.randn(60, 9, 5, generator=generator), torch.rand(60, 9, generator=generator) < 0.1
    at_once, by_step = Ellipse(9, 5, 0.1), Ellipse(9, 5, 0.1)
    expected = torch.stack([by_step(*step) for step in zip(embedded, ended, strict=True)])
    torch.testing.assert_close(at_once.of_steps(embedded, ended), expected, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(at_once.state_dict(), by_step.state_dict(), rtol=1e-3, atol=1e-4)


def test_a_replaced_layer_of_a_rewards_network_is_the_one_that_runs():
    embedding, two = Embedding(observation_leaves(spaces.Box(-1, 1, (3,))), (4,), 2), TwoLayers(3, 4, 2)
    embedding.output, two[2] = torch.nn.Linear(4, 5), torch.nn.Linear(4, 5)
    assert embedding(torch.ones(8, 3)).shape == two(torch.ones(8, 3)).shape == (8, 5)


@pytest.mark.parametrize("kind", [NovelD, RIDE])
def test_a_product_passes_on_the_share_that_it_trains_on(kind):
    assert {getattr(each, "train_share", None) for each in bound(kind(train_share=1)).modules()} == {None, 1}
