"""The policies that `collect` records: each with its noise and its share of the budget."""

import dataclasses
import os
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.actions import ActionScaler, ActionSpec
from ..core.env import Env, Seed
from ..core.errors import ConfigError
from ..core.policy import Policy
from ..core.policy.policy import PolicyState
from ..core.seeding import branch, make_generator
from ..core.settings import Fraction, NonNegative, checked
from ..core.tree import Tree, tree_map
from .loading import load_with_controller
from .qd.archive_player import ArchivePlayer
from .qd.policy_archive import PolicyArchive, is_archive, load_archive

RANDOM = "random"


@dataclasses.dataclass(frozen=True)
class Part:
    name: str
    policy: Policy | None
    """For an archive, its best."""
    archive: PolicyArchive | None = None
    noise: float = 0.0
    budget: int = 0


def read_part(source: Any) -> Part:
    if isinstance(source, Policy):
        return Part("a Policy", source)
    if isinstance(source, PolicyArchive):
        return Part("a PolicyArchive", source.best(), source)
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(f"run must be a policy, a run directory, a policy file or random; got {source!r}.")
    name = os.fspath(source)
    if source == RANDOM:
        return Part(name, None)
    if is_archive(name):
        archive = load_archive(name)
        return Part(name, archive.best(), archive)
    return Part(name, load_with_controller(name))


def mixture(policies: list[Part], noise: Any, shares: Any, budget: int, unit: str) -> list[Part]:
    given = {"run": policies, "noise": noise, "shares": 1.0 if shares is None else shares}
    lists = {key: list(each) if isinstance(each, list | tuple) else [each] for key, each in given.items()}
    count = max(len(lists["run"]), len(lists["noise"]))
    for key, entries in lists.items():
        if not entries or (
            len(entries) != count and (len(entries) > 1 or (key == "shares" and shares is not None))
        ):
            raise ConfigError(f"{key} has {len(entries)} entries, but the mixture has {max(count, 1)} parts.")
        lists[key] = entries * (count // len(entries))
    weights = np.array([checked("each of shares", share, NonNegative) for share in lists["shares"]])
    if not weights.any():
        raise ConfigError("shares must have an entry above 0.")
    budgets = np.diff(np.round(np.cumsum(weights) / weights.sum() * budget), prepend=0).astype(int)
    if (budgets[weights > 0] == 0).any():
        raise ConfigError(f"{unit}={budget} leaves nothing for some of the {count} policies. Raise it.")
    return [
        dataclasses.replace(part, noise=checked("noise", level, NonNegative), budget=amount)
        for part, level, amount in zip(lists["run"], lists["noise"], budgets.tolist(), strict=True)
    ]


class Player:
    """One part of a mixture: a policy with its memory and its noise, or random actions."""

    def __init__(self, part: Part, env: Env, greedy: bool | None, seed: Seed) -> None:
        self.part, self.env, self.greedy = part, env, greedy
        self.scaler = ActionScaler(ActionSpec.of(env.action_space))
        if not self.scaler.spec.continuous:
            checked("noise, the probability of a random action,", part.noise, Fraction)
        self.noise_generator = make_generator(branch(seed, "noise"))
        if part.policy is not None:
            part.policy.check_spaces(env.observation_space, env.action_space, env.name)
            part.policy.is_greedy(greedy)
            self.generator = make_generator(seed, part.policy.device)
            self.state = part.policy.initial_state(env.num_envs)
        self.archive_player = ArchivePlayer(part.archive, env, seed) if part.archive else None

    def act(self, obs: Tree, is_first: np.ndarray) -> Tensor:
        policy, noise, mask = self.part.policy, self.part.noise, self.env.current_action_mask()
        if policy is None:
            return self._random(mask)
        if self.archive_player:
            action = self.archive_player.act(obs, is_first, mask)
        else:
            action = self._act_with(policy, obs, is_first, mask)
        if not noise:
            return action
        if self.scaler.spec.continuous:
            action = self.scaler.invert(action)
            return self.scaler(action + noise * torch.randn(action.shape, generator=self.noise_generator))
        replaced = torch.rand(len(action), *[1] * (action.ndim - 1), generator=self.noise_generator) < noise
        return torch.where(replaced, self._random(mask), action)

    def _act_with(self, policy: Policy, obs: Tree, is_first: np.ndarray, mask: Tensor | None) -> Tensor:
        if is_first.any():
            keep = torch.from_numpy(~is_first).to(policy.device)
            cleared = tree_map(lambda part: part * keep.view(-1, *[1] * (part.ndim - 1)), self.state)
            self.state = PolicyState(*cleared)
        obs, legal = tree_map(lambda values: values.to(policy.device), (obs, mask))
        action, self.state = policy.act_batch(
            obs, self.state, deterministic=self.greedy, action_mask=legal, generator=self.generator
        )
        return action.to("cpu", self.scaler.dtype)

    def _random(self, mask: Tensor | None) -> Tensor:
        if mask is None:
            return self.scaler(self.scaler.uniform(self.env.num_envs, self.noise_generator))
        scores = (1 + torch.rand(mask.shape, generator=self.noise_generator)) * mask.cpu()
        return self.scaler(
            torch.stack([part.argmax(1) for part in scores.split(self.scaler.spec.sizes, 1)], 1)
        )
