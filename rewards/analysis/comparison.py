"""Comparing rewards on episodes of a simulator."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...core.errors import ConfigError
from ...core.policy import Policy
from ...core.reward import Objective, Reward, RewardContext, sum_of_terms
from ...core.rollout.recording import Episodes, record_episodes
from ...core.seeding import branch
from ...core.settings import Fraction, PositiveInt, checked
from ...core.tree import tree_map
from ...envs import make
from ..additions import as_trained
from ..learned.base import LearnedReward
from ..shaping import PotentialShaping
from .norms import epic_between, starc_between
from .sampled import Starc, epic_form

_STARC_STEPS, _EPIC_STEPS = 20_000, 2000


@dataclass(frozen=True)
class Comparison:
    starc: dict[tuple[str, str], float]
    """For each two rewards: 0 if they order policies alike, 2 if oppositely."""
    epic: dict[tuple[str, str], float | None]
    """From 0 to 1; None where a reward cannot score steps that never happened."""
    returns: dict[str, dict[str, float]]
    """Each reward's terms, as their mean sums over an episode."""
    shares: dict[str, dict[str, float]]
    """Each term's share of the sizes of those sums."""
    terminations: int
    """How many STARC saw. Without any it ignores a constant, which decides the worth of an ending."""


@torch.no_grad()
def compare_rewards(
    rewards: Mapping[str, Reward | None],
    env: str | Callable[..., Any],
    *,
    policy: Policy | None = None,
    episodes: int = 20,
    gamma: float = 0.99,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Comparison:
    """Distances between rewards, and their terms, on the episodes of `policy` or else of random actions.

    Each reward counts as a learner would see it, so with the task's if it adds to that. None is the task's
    alone. For one that has been learned, pass `load_reward(...)`.
    """
    gamma = checked("gamma", gamma, Fraction)
    if not rewards or not all(isinstance(each, Reward | None) for each in rewards.values()):
        raise ConfigError("rewards must map at least one name to a Reward, or to None for the task's own.")
    for name, reward in rewards.items():
        if reward is not None and any(isinstance(part, LearnedReward) for part in reward.modules()):
            raise ConfigError(
                f"{name} must be learned first. Give the run that learned it, or its saved file."
            )
    with make(env, checked("episodes", episodes, PositiveInt), env_kwargs=env_kwargs, device="cpu") as opened:
        batch = as_trained(policy, opened)
        for each in rewards.values():
            batch = each.wrapped(batch) if each else batch
        context = RewardContext.of(batch, gamma, branch(seed, "reward"))
        objectives = {
            name: Objective(each, each.task_weight if each else 1.0, context)
            for name, each in rewards.items()
        }
        fields = list(dict.fromkeys(name for each in objectives.values() for name in each.fields))
        if policy is not None:
            policy.check_spaces(batch.observation_space, batch.action_space, batch.name)
        played = record_episodes(
            policy, batch, branch(seed, "comparison"), fields, keep_obs=True, sample=True
        )
    rows = sampled_rows(played, _STARC_STEPS)
    sample = played.steps.flatten().map(lambda values: values[rows])
    shapings = [
        part for each in objectives.values() for part in each.modules() if isinstance(part, PotentialShaping)
    ]
    starc = Starc(sample, gamma, [each.potentials(sample) for each in shapings])
    starc_forms, epic_forms, returns, shares = {}, {}, {}, {}
    for name, objective in objectives.items():
        steps = _observed(objective, played).flatten()
        terms = objective.terms(steps)
        if not objective.task_weight:
            del terms["task"]
        if not (total := sum_of_terms(terms)).isfinite().all():
            raise ConfigError(f"The reward {name} is not always finite.")
        starc_forms[name] = starc(total[rows])
        own = objective.total if objective.task_weight else functools.partial(_without_task, objective)
        epic_forms[name] = epic_form(own, steps.map(lambda values: values[rows[:_EPIC_STEPS]]), gamma)
        sums = {term: played.total(values.view_as(played.running)) for term, values in terms.items()}
        size = sum(float(each.abs().mean()) for each in sums.values())
        returns[name] = {term: float(each.mean()) for term, each in sums.items()}
        shares[name] = {term: float(each.abs().mean()) / (size or 1) for term, each in sums.items()}
    pairs = list(itertools.combinations(rewards, 2))
    return Comparison(
        {(a, b): starc_between(starc_forms[a], starc_forms[b]) for a, b in pairs},
        {(a, b): _epic(epic_forms[a], epic_forms[b]) for a, b in pairs},
        returns,
        shares,
        int(sample.terminated.sum()),
    )


def sampled_rows(episodes: Episodes, most: int) -> Tensor:
    """Rows of the flattened steps, in a random but fixed order."""
    rows = episodes.running.flatten().nonzero()[:, 0]
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:most]]


def _observed(objective: Objective, episodes: Episodes) -> Any:
    steps, reward = episodes.steps, objective.reward
    if reward is not None:
        notes = [reward.observe(steps.map(lambda values, t=t: values[t])) for t in range(len(steps.reward))]
        steps = dataclasses.replace(steps, note=tree_map(lambda *each: torch.stack(each), *notes))
        reward.absorb(steps)
    return steps


def _without_task(objective: Objective, batch: Any) -> Tensor:
    return sum_of_terms({name: term for name, term in objective.terms(batch).items() if name != "task"})


def _epic(first: Tensor | None, second: Tensor | None) -> float | None:
    return None if first is None or second is None else epic_between(first, second)
