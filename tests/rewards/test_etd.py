"""The temporal distance, and the episodic bonus that is made of it."""

import dataclasses
import math

import pytest
import torch
from gymnasium import spaces
from reward_support import bound, feed, rollout

from scoutrl.core import ConfigError
from scoutrl.rewards import ETD
from scoutrl.rewards.bonuses.temporal_distance import (
    TemporalDistance,
    distances,
    draw_pairs,
    least_distance,
    least_distance_on_host,
)


def seeded():
    return torch.Generator().manual_seed(0)


class Fixed(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, states):
        return self.function(states["obs"].float())


def on_a_line(**settings):
    """One environment, whose states are as far apart as their numbers."""
    etd = bound(ETD(1, features=2, normalize="none", **settings), num_envs=1)
    etd.network = Fixed(lambda x: torch.stack([0 * x, x], 1))
    return etd


def least_distances(etd, states, ended=None):
    found = []
    for state, is_last in zip(states, ended or [False] * len(states), strict=True):
        arrival = {"obs": torch.tensor([state])}
        found.append(etd.episodes(arrival, etd.network(arrival), torch.tensor([bool(is_last)])).item())
    return found


def test_the_distance_has_a_one_way_part_and_obeys_the_triangle_inequality():
    codes = torch.tensor([[2.0, 1, 3, 0], [0, 0, 0, 4]])
    assert distances(codes, codes).tolist() == [[0, 2 + 5], [0 + 5, 0]]
    codes = torch.randn(12, 6, generator=seeded())
    direct = distances(codes, codes)
    assert (direct <= (direct[:, :, None] + direct).amin(1) + 1e-5).all()


@pytest.mark.parametrize("size", [5, 32])
def test_the_kernel_finds_the_least_distance_that_torch_does(size):
    codes, counts = torch.randn(4, 10, size, generator=seeded()), torch.tensor([0, 1, 6, 25])
    stored, ends = codes[:, 1:].contiguous(), codes[:, 0].contiguous()
    found = least_distance_on_host(stored.numpy(), counts.numpy(), ends.numpy())
    torch.testing.assert_close(torch.from_numpy(found), least_distance(stored, counts, ends))


def test_the_loss_is_the_mean_of_two_cross_entropies():
    network = TemporalDistance(bound(ETD()).view.leaves, (4,), 2)
    network.embedding = Fixed(lambda outputs: outputs)
    earlier, later = [[9, 0, 0], [9, 0, 2]], [[1, 0, 0], [0, 0, 3]]  # the logits are [[1, -3], [-1, -1]]
    expected = sum(math.log1p(math.exp(-margin)) for margin in (4, 0, 2, 2)) / 4
    assert network.loss({"obs": torch.tensor(earlier + later)}).item() == pytest.approx(expected)


def test_pairs_stay_within_an_episode_and_their_gaps_are_geometric():
    ended = torch.zeros(400, 2, dtype=torch.bool)
    ended[2::3, 1] = True
    earlier, later, envs = draw_pairs(ended, 20_000, 0.5, seeded())
    assert (later > earlier).all()
    assert torch.equal(earlier[envs == 1] // 3, later[envs == 1] // 3)
    shares = (later - earlier)[envs == 0].bincount()[1:4] / (envs == 0).sum()
    assert shares.tolist() == pytest.approx([0.5, 0.25, 0.125], abs=0.015)


def test_the_least_distance_is_from_the_episodes_earlier_states():
    states, ended = [1, 5, 2, 5, 8, 8, 3], [0, 0, 0, 0, 1, 0, 0]
    assert least_distances(on_a_line(), states, ended) == [0, 4, 1, 0, 3, 0, 5]


def test_the_bonus_is_what_that_has_above_twice_its_running_mean():
    etd, steps = on_a_line(), [rollout([[state]]).flatten() for state in (1, 2, 2, 6, 7)]
    paid = [etd.score(dataclasses.replace(step, note=etd.observe(step))).item() for step in steps]
    assert paid == pytest.approx([0, 0, 0, 4 / 1.25 - 2, 0])


def test_revisits_take_no_room_and_a_full_memory_forgets_its_oldest():
    assert least_distances(on_a_line(memory=3), [0, 1, 1, 1, 1, 0]) == [0, 1, 0, 0, 0, 0]
    assert least_distances(on_a_line(memory=3), [0, 2, 4, 6, 0]) == [0, 2, 2, 2, 2]


def test_a_state_from_before_an_update_is_still_known_after_it():
    etd = bound(ETD(1, lr=0.1), num_envs=2, limit=100)
    steps = rollout(torch.arange(64).view(32, 2) % 9)
    assert feed(etd, steps).sum() > 0
    assert etd.optimizer.count > 0
    assert feed(etd, steps).sum() == 0


def test_the_distance_learns_a_corridors_length_and_ignores_noise():
    generator, envs = seeded(), 32
    etd = bound(ETD(1, discount=0.8, lr=0.01), spaces.MultiDiscrete([12, 8]), num_envs=envs, limit=64)
    for _ in range(40):
        starts = torch.randint(12, (envs,), generator=generator)
        walk = (starts + (2 * torch.randint(2, (64, envs), generator=generator) - 1).cumsum(0)) % 24
        cells, noise = torch.minimum(walk, 23 - walk), torch.randint(8, (64, envs), generator=generator)
        ended = (torch.arange(64) == 63)[:, None].expand(64, envs)
        etd.update(rollout(torch.stack([cells, noise], 2), ended=ended))
    codes = etd.network({"obs": torch.tensor([[1, 0], [1, 5], [3, 0], [6, 0], [10, 0]])})
    _, other_noise, near, further, far = distances(codes[:1], codes)[0].tolist()
    assert 2 * other_noise < near < further < far


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bound(ETD(), limit=1), "a single step"),
        (lambda: feed(bound(ETD()), rollout(torch.zeros(600, 2).long(), ended=torch.ones(600, 2))), "single"),
        (lambda: bound(ETD(batch_size=10**7)), "reward.batch_size"),
        (lambda: ETD(features=1), "at least 2"),
        (lambda: ETD(discount=1), "reward.discount"),
    ],
)
def test_it_is_refused_where_it_cannot_work(build, message):
    with pytest.raises(ConfigError, match=message):
        build()
