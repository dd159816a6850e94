import math

import pytest
import torch
from design_support import Slider
from gymnasium import spaces
from reward_support import bound, feed, rollout

from scoutrl.algos import PPO, evaluate
from scoutrl.core.datasets import Dataset
from scoutrl.core.errors import ConfigError
from scoutrl.rewards import Heron, Preferences
from scoutrl.rewards.learned.clips import cut
from scoutrl.rewards.learned.heron import ranked_preferences
from scoutrl.rewards.learned.models import combine
from scoutrl.rewards.learned.preferences import preference_loss

LINE = spaces.Box(-9, 9, (1,))
QUICK = PPO.Config(rollout_steps=20, epochs=4, minibatch_size=160, lr=0.01, hidden=(8,), gamma=0.5)


def walk(seed, steps=250, envs=8):
    places = torch.randn(steps, envs, 1, generator=torch.Generator().manual_seed(seed))
    return rollout(places, reward=-places[..., 0].abs())


def taught(**options):
    reward = bound(Preferences(clip_steps=4, hidden=(16,), lr=0.01, **options), LINE, num_envs=8)
    for seed in range(2):
        feed(reward, walk(seed))
    return reward


def correlation(reward):
    steps = walk(99)
    return torch.corrcoef(torch.stack([feed(reward, steps, learn=False).flatten(), steps.reward.flatten()]))[
        0, 1
    ]


def test_the_loss_is_the_cross_entropy_of_bradley_and_terry():
    first, second = torch.tensor([math.log(3)]), torch.zeros(1)
    assert preference_loss(first, second, torch.ones(1)) == pytest.approx(-math.log(0.75))
    assert preference_loss(first, second, torch.full((1,), 0.5)) == pytest.approx(-math.log(0.75 * 0.25) / 2)


def test_the_outputs_of_an_ensemble():
    rewards = torch.tensor([[1.0], [3.0], [5.0]])
    outputs = [combine(rewards, output, 0.75).item() for output in ("mean", "worst_case", "uncertainty")]
    assert outputs == pytest.approx([3, 1, 3 - 0.75 * 8 / 3])


def test_a_clip_stops_at_a_termination_and_never_crosses_a_time_limit():
    terminated = torch.tensor([[0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]]).bool()
    truncated = torch.tensor([[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1], [0, 1, 0, 0]]).bool()
    clips, kept = cut(
        {"inputs": {}, "reward": torch.ones(4, 4), "terminated": terminated, "truncated": truncated}
    )
    assert kept.tolist() == [0, 2, 3]
    assert clips["reward"].sum(1).tolist() == clips["running"].sum(1).tolist() == [2, 4, 1]


def test_true_labels_give_the_true_reward_and_random_ones_do_not():
    assert correlation(taught(members=1)) > 0.9
    assert correlation(taught(members=1, noise=0.5)) < 0.7
    assert correlation(taught(members=1, noise=1.0)) < -0.9


def test_it_pays_nothing_before_its_first_labels_and_asks_no_more_than_it_may():
    reward = bound(Preferences(clip_steps=4, queries=130, members=1, hidden=(8,), lr=0.05), LINE, num_envs=8)
    assert not feed(reward, walk(0, steps=100)).any() and not reward.is_ready
    for seed in range(4):
        assert feed(reward, walk(seed)).any()
    assert reward.source.asked == 130


@pytest.mark.parametrize("budget", [4000, 40_000])
def test_all_queries_are_spread_over_the_budget(budget, monkeypatch):
    monkeypatch.setattr(Preferences, "_fit", lambda self: {})
    reward, asked = bound(Preferences(clip_steps=4, queries=700, queries_per_round=50), LINE, num_envs=8), []
    reward.plan(budget)
    steps = walk(0, steps=50)
    for _ in range(budget // 400):
        reward.absorb(steps)
        asked.append(reward.source.asked)
    tenth = len(asked) // 10
    assert 0 < asked[tenth - 1] < asked[5 * tenth - 1] < asked[8 * tenth - 1] == 700


def test_members_share_one_scale_and_queries_go_where_they_disagree():
    reward, steps = taught(queries=200), walk(5).flatten()
    with torch.no_grad():
        members = reward.model.shift + reward.model.scale * reward.model(reward.model.inputs(steps))
        assert members.mean(1).abs().max() < 0.3 and (members.std(1) - 1).abs().max() < 0.3
        reward.model.networks[0][1].weight.neg_()
        reward._ask_about_history(20)
        spread = reward._returns(reward.source.pairs).diff(dim=2)[..., 0].sigmoid().std(0)
    assert spread[-20:].min() > spread[:-20].median()


def test_it_learns_that_ending_early_is_bad():
    reward = bound(Preferences(clip_steps=8, members=1, hidden=(8,), lr=0.01), LINE, num_envs=8)
    ends = torch.rand(250, 8, generator=torch.Generator().manual_seed(0)) < 0.1
    steps = rollout(walk(0).obs, reward=torch.ones(250, 8), terminated=ends)
    feed(reward, steps)
    assert feed(reward, steps, learn=False).min() > 0


def test_it_fits_on_a_dataset():
    places = walk(0, 601, 1).obs[:, 0]
    data = Dataset.from_arrays(
        places, torch.arange(600) % 2, -places[1:, 0].abs(), truncated=torch.arange(600) == 599
    )
    reward = bound(Preferences(clip_steps=4, queries=200, members=1, hidden=(16,), lr=0.01), LINE, num_envs=8)
    reward.fit(data)
    assert correlation(reward) > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"teacher": "person"}, "reward.labels"),
        ({"clip_steps": 11}, "only 10 steps"),
        ({"output": "min"}, "worst_case"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ConfigError, match=message):
        bound(Preferences(**options))


def test_margins_let_a_ranking_go_round_in_a_circle():
    verdicts = ranked_preferences(torch.tensor([[0, 4], [0.6, 2], [1.2, 0]]), torch.ones(2))
    assert verdicts.tolist() == [[0, 1, -1], [-1, 0, 1], [1, -1, 0]]


def test_rescaling_a_factor_changes_no_label_and_so_nothing_that_is_learned():
    def train(factors):
        reward = Heron(factors, hidden=(16,), lr=0.01)
        with PPO(Slider, QUICK, reward=reward, num_envs=8, device="cpu") as agent:
            agent.learn(2400, progress=False)
        return agent.policy

    plain, scaled = train(["-speed", "x"]), train(["-1024 * s.speed", "s.x / 1024"])
    assert all(torch.equal(*pair) for pair in zip(plain.parameters(), scaled.parameters(), strict=True))
    assert evaluate(plain, Slider, episodes=4).mean < -3


def test_a_faulty_factor_is_named():
    with pytest.raises(ConfigError, match=r"'sped'.*speed"):
        PPO(Slider, reward=Heron(["x", "sped"]))
