"""Rewards in canonical form, estimated from recorded steps."""

import dataclasses
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ...core.transition import Transition
from ...core.tree import tree_items
from .norms import centred, unit

_RANDOM_FEATURES, _MOST_VALUES = 200, 256
_MOST_CATEGORIES = 200
_NOISE = 1e-5  # of a reward's size: it was computed in float32
_EPIC_PARTNERS = 64


class Starc:
    """r + γV(s′) − V(s), where V is the value of the policy that took `steps`, a flat batch.

    V is fitted by least-squares temporal differences, which is linear in r. So scaling is removed exactly,
    and so is a potential that is linear in the observation, the fields and the known `potentials`, each
    given before and after the steps. Others are removed as far as random features can match them.
    """

    def __init__(self, steps: Transition, gamma: float, potentials: Sequence[Sequence[Tensor]] = ()) -> None:
        known = [torch.cat(list(each)).double()[:, None] for each in potentials]
        before, after = torch.cat(
            [_features(steps), *(each / (each.abs().max() + 1e-30) for each in known)], 1
        ).chunk(2)
        self._change = before - gamma * after * ~steps.terminated[:, None]
        self._solver = torch.linalg.pinv(before.T @ self._change, rtol=1e-11) @ before.T

    def __call__(self, rewards: Tensor) -> Tensor:
        canonical = self.unshaped(rewards)
        return unit(canonical, torch.ones_like(canonical), _NOISE * float(rewards.abs().max()))

    def unshaped(self, rewards: Tensor) -> Tensor:
        return rewards.double() - self._change @ (self._solver @ rewards.double())


def _features(steps: Transition) -> Tensor:
    """For the states before, then after: one-hot if there are few, else values and random cosines."""
    sides = [
        [leaf.reshape(len(leaf), -1) for _, leaf in tree_items(side)]
        for side in ((steps.obs, steps.fields), (steps.next_obs, steps.next_fields))
    ]
    size = len(steps.reward)
    values = torch.cat(
        [
            torch.cat(
                [
                    torch.ones(size, 1),
                    *(each[:, :: 1 + each.shape[1] // _MOST_VALUES].double() for each in side),
                ],
                1,
            )
            for side in sides
        ]
    ).double()
    states, index = values.unique(dim=0, return_inverse=True)
    if len(states) <= min(_MOST_CATEGORIES, size // 10):
        return torch.nn.functional.one_hot(index).double()
    values = values[:, values.std(0) > 0]
    values = (values - values.mean(0)) / values.std(0)
    generator, count = torch.Generator().manual_seed(0), min(_RANDOM_FEATURES, size // 20)
    weights = (
        torch.randn(values.shape[1], count, generator=generator, dtype=torch.float64) / values.shape[1] ** 0.5
    )
    waves = (values @ weights + 2 * torch.pi * torch.rand(count, generator=generator)).cos()
    return torch.cat([torch.ones(2 * size, 1), values, waves], 1)


def epic_form(score: Callable[[Transition], Tensor], steps: Transition, gamma: float) -> Tensor | None:
    """None for a reward that exists only for steps that happened: the task's, or one with a memory."""
    if any(True for _ in tree_items(steps.note)):
        return None
    size, generator = len(steps.reward), torch.Generator().manual_seed(0)
    going_on = dataclasses.replace(steps, terminated=torch.zeros_like(steps.terminated))
    rewards = score(going_on).double()
    canonical = rewards.clone()
    for acting, arriving in torch.randint(size, (_EPIC_PARTNERS, 2), generator=generator):
        made_up = dataclasses.replace(
            going_on.map(lambda values, row=arriving: values[row.expand(size)]),
            action=steps.action[acting.expand(size)],
            reward=torch.full((size,), torch.nan),
        )
        from_before = score(dataclasses.replace(made_up, obs=steps.obs, fields=steps.fields))
        from_after = score(dataclasses.replace(made_up, obs=steps.next_obs, fields=steps.next_fields))
        canonical += (gamma * from_after.double() - from_before.double()) / _EPIC_PARTNERS
    if not canonical.isfinite().all():
        return None
    weights = torch.ones_like(rewards)
    return unit(centred(canonical, weights), weights, _NOISE * float(rewards.abs().max()))
