"""Rewards pay the same whatever the units of observations, fields, actions and returns."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from reward_support import bound, feed, rollout

from scoutrl import rewards
from scoutrl.core import Field
from scoutrl.core.datasets import Dataset

ENVS, STEPS = 8, 64
UNITS = {"tiny": (2**-20, 0), "huge": (2**20, 0), "offset": (1, 5000)}
FACTORS = "def factors(s):\n    return {'x': s.x, 'constant': s.constant}"


def experience(seed, scale, offset, size=2):
    """A random walk, with a constant column and one that varies only by rounding."""
    generator = torch.Generator().manual_seed(seed)
    action = torch.rand(STEPS, ENVS, size, generator=generator) * 2 - 1
    walk = torch.cat([torch.zeros(1, ENVS, size), action.cumsum(0)])
    jitter = 3 + 2**-22 * torch.randint(2, (STEPS + 1, ENVS, 1), generator=generator)
    states = torch.cat([walk, torch.ones_like(jitter), jitter], 2) * scale + offset
    before, after = ({"x": each[..., 0], "constant": each[..., -1]} for each in (states[:-1], states[1:]))
    ended = (torch.arange(STEPS) % 16 == 15)[:, None].expand(STEPS, ENVS)
    more = {"fields": before, "next_fields": after, "reward": -walk[1:, :, 0].abs()}
    return rollout(states[1:], states[:-1], action * scale + offset, ended, **more)


def demonstrations(scale, offset):
    steps = experience(9, scale, offset).map(lambda values: values[:, 0])
    return Dataset.from_arrays(
        steps.obs, steps.action, next_observations=steps.next_obs, truncated=steps.truncated
    )


def payments(make, scale=1, offset=0, size=2, limit=np.inf):
    observations = spaces.Box(-limit, limit, (size + 2,))
    actions = spaces.Box(offset - scale, offset + scale, (size,))
    fields = {"x": Field(""), "constant": Field("")}
    reward = bound(make(scale, offset), observations, actions, ENVS, fields, limit=16)
    return torch.cat([feed(reward, experience(seed, scale, offset, size)).flatten() for seed in range(4)])


def assert_alike(first, second):
    assert first.std() > 0
    assert (first - second).abs().mean() < 0.05 * (first - first.mean()).abs().mean()


REWARDS = {
    "count": lambda *units: rewards.Count(),
    "count of fields": lambda *units: rewards.Count(fields=["x", "constant"]),
    "rnd": lambda *units: rewards.RND(),
    "icm": lambda *units: rewards.ICM(),
    "e3b": lambda *units: rewards.E3B(features=8),
    "etd": lambda *units: rewards.ETD(features=8),
    "heron": lambda *units: rewards.Heron(["constant", "x"], hidden=(8,)),
    "gail": lambda *units: rewards.GAIL(demonstrations(*units), hidden=(8,)),
    "lare": lambda *units: rewards.LaRe(source=FACTORS, hidden=(8,)),
}


@pytest.mark.parametrize("name", REWARDS)
def test_units_and_offsets_change_no_reward(name):
    plain = payments(REWARDS[name])
    for units in UNITS.values():
        assert_alike(plain, payments(REWARDS[name], *units))


def test_they_change_no_hash_of_a_long_observation():
    plain = payments(REWARDS["count"], size=8)
    for units in UNITS.values():
        assert_alike(plain, payments(REWARDS["count"], *units, size=8))


def test_bounds_that_are_far_too_wide_count_as_none():
    assert_alike(payments(REWARDS["count"]), payments(REWARDS["count"], limit=1e6))


def test_a_value_is_measured_once_it_varies_and_a_given_resolution_keeps_its_units():
    line = spaces.Box(-np.inf, np.inf, (1,))
    measured, given = (bound(rewards.GlobalCount(resolution=each), line, num_envs=1) for each in (None, 2e-4))
    for reward in (measured, given):
        feed(reward, rollout(torch.zeros(3000, 1, 1)))
        feed(reward, rollout(torch.linspace(-1e-3, 1e-3, 101).view(-1, 1, 1)))
    assert (measured.table.size, given.table.size) == (21, 11)


@pytest.mark.parametrize("scale", [2**-24, 2**20])
def test_lare_pays_in_the_units_of_the_return(scale):
    def paid(factor):
        reward = bound(REWARDS["lare"](), num_envs=ENVS, fields={"x": Field(""), "constant": Field("")})
        steps = experience(0, 1, 0)
        steps.reward.mul_(factor)
        return [feed(reward, steps) for _ in range(3)][-1] / factor

    assert_alike(paid(1), paid(scale))


def test_a_map_of_visits_shows_tiny_values():
    visits = bound(rewards.Visits(["x", "constant"]), fields={"x": Field(""), "constant": Field("")})
    values = {"x": torch.linspace(0, 1e-7, 100).view(50, 2), "constant": torch.ones(50, 2)}
    visits.update(rollout(torch.zeros(50, 2).long(), next_fields=values))
    assert len(visits.grid()[0]) > 30
