"""Telling a model what a policy did, in the fields that matter and in a few frames."""

import math
import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...core.env import Env, Field, Seed
from ...core.policy import Policy
from ...core.rollout.recording import Episodes, record_episodes, step_limit
from .fitness import Fitness

_MOST_NUMBERS = 4  # longer fields are left out of summaries
_FAILURES, _LAST_STEPS, _MOST_LINES = 3, (32, 8, 1), 12
_FILMED_EPISODES = 6


def is_summarised(field: Field) -> bool:
    return math.prod(field.shape) <= _MOST_NUMBERS


def by_relevance(
    names: Sequence[str], read: Sequence[str], task: str, episodes: Episodes, fitness: Tensor
) -> list[str]:
    """First those that are `read`, then those that the task names, then by their correlation with fitness."""
    words = set(re.findall(r"[a-z]{4,}", task.lower()))

    def rank(name: str) -> tuple[int, bool, float]:
        values = episodes.steps.next_fields[name].double()
        values = values.reshape(*values.shape[:2], -1).movedim(2, 0)
        means = torch.stack([episodes.total(each) / episodes.lengths for each in values])
        correlation = torch.cosine_similarity(means - means.mean(1, keepdim=True), fitness - fitness.mean())
        return (
            read.index(name) if name in read else len(read),
            words.isdisjoint(name.split("_")),
            -correlation.abs().max().item(),
        )

    return sorted(names, key=rank)


def describe_lengths(episodes: Episodes) -> str:
    ended_early = episodes.steps.terminated[-1].float().mean()
    length = episodes.lengths.float().mean()
    return f"episodes last {length:.0f} steps; {ended_early:.0%} end before the time limit"


def describe_behaviour(episodes: Episodes, names: Sequence[str], read: Sequence[str]) -> str:
    """Means over the episodes. Of a field that is `read`, it also matters if it never changes."""
    steps, lines = episodes.steps, [f"- {describe_lengths(episodes)}"]
    changing = _changing(episodes, names, slice(None))
    for name in [name for name in names if name in changing or name in read][:_MOST_LINES]:
        start, values = steps.fields[name][0], steps.next_fields[name]
        means = [_numbers(each.double().mean(0)) for each in (start, values[episodes.running], values[-1])]
        course = (
            "starts at {}, averages {}, ends at {}" if name in changing else "never changes, and averages {}"
        )
        lines.append(f"- {name}: {course.format(*means)}")
    return "\n".join(lines)


def describe_failures(episodes: Episodes, fitness: Tensor, names: Sequence[str]) -> str:
    """The ends of the worst episodes."""
    lines = []
    for index in fitness.argsort(stable=True)[:_FAILURES].tolist():
        length = int(episodes.lengths[index])
        ending = "ended by the environment" if episodes.steps.terminated[-1, index] else "out of time"
        lines.append(f"An episode with fitness {fitness[index]:.3g}, {ending} after {length} steps:")
        times = [max(0, length - back) for back in _LAST_STEPS]
        for name in _changing(episodes, names, slice(index, index + 1))[:_MOST_LINES]:
            values = [episodes.steps.fields[name][0, index], *episodes.steps.next_fields[name][times, index]]
            lines.append(f"- {name}: {' > '.join(map(_numbers, values))}")
    return "\n".join(lines)


def worst_frames(policy: Policy, env: Env, seed: Seed, fitness: Fitness, count: int) -> list[np.ndarray]:
    """Evenly spaced frames of the worst of a few episodes. They are filmed as they are played, since not
    every task can repeat one."""
    films: list[list[np.ndarray]] = [[] for _ in range(min(env.num_envs, _FILMED_EPISODES))]
    strides = [1] * len(films)

    def film(time: int, running: Tensor) -> None:
        for index, frames in enumerate(films):
            if running[index] and time % strides[index] == 0:
                frames.append(env.render(index))
                if len(frames) > 2 * count and 2 * strides[index] < step_limit(env):
                    frames[:], strides[index] = frames[::2], 2 * strides[index]

    scores = fitness(record_episodes(policy, env, seed, fitness.fields, watch=film))
    frames = films[int(scores[: len(films)].argmin())]
    return [frames[index] for index in np.unique(np.linspace(len(frames) - 1, 0, count).round().astype(int))]


def _changing(episodes: Episodes, names: Sequence[str], columns: slice) -> list[str]:
    before, after = episodes.steps.fields, episodes.steps.next_fields
    return [name for name in names if not torch.equal(before[name][:, columns], after[name][:, columns])]


def _numbers(values: Tensor) -> str:
    text = ", ".join(f"{value:.3g}" for value in values.flatten().tolist())
    return f"({text})" if values.ndim else text
