"""What in a dataset is legal, but more likely a mistake than not."""

import re
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from ..actions import ActionSpec
from ..spaces import observation_leaves
from ..tree import Path
from .guards import first_row, is_fractional
from .record import Record, chunks, counted, listed

NO_REWARDS = "There are no rewards. Behaviour cloning needs none; other methods need a reward= to label it."
NO_TERMINATIONS = "No episode terminates. That is right only for a task that ends by its time limit alone."

_COST = re.compile(r"^(?!minus ).*(cost|loss|penalty|error)", re.IGNORECASE)
_MANY_CHOICES = 32
_HUGE = 1e6
_PILED = 0.5
_SHORTEST_LIMIT = 10  # a tie for the longest of shorter episodes is no sign of a time limit


def diagnose(
    record: Record, observations: gym.Space[Any], actions: gym.Space[Any], is_inferred: bool
) -> Iterator[str]:
    vectors = [leaf.path for leaf in observation_leaves(observations) if leaf.kind == "vector"]
    for path, values in record.states.items():
        if path in vectors:
            yield from _columns(record, ("obs", *path), values)
        elif all((values[part] == values[0]).all() for part in chunks(values)):
            yield f"These never change: {record.origin.label(('obs', *path))}."
    yield from _actions(record, ActionSpec.of(actions), is_inferred)
    yield from _rewards(record)
    starts = record.episode_starts()
    yield from _endings(record, starts)
    if repeats := _repeated_episodes(record, starts):
        yield f"Of {counted(len(starts) - 1, 'episode')}, {repeats:,} repeat an earlier one exactly."


def _columns(record: Record, key: Path, values: np.ndarray) -> Iterator[str]:
    low, high = (np.ravel(each).astype(np.float64) for each in (values.min(0), values.max(0)))
    for problem, found in (
        ("never change", low == high),
        ("exceed a million", np.maximum(-low, high) > _HUGE),
    ):
        if found.any():
            columns = np.flatnonzero(found).tolist() if len(found) > 1 else [None]
            yield f"These {problem}: {listed([record.origin.label(key, column) for column in columns])}."


def _actions(record: Record, spec: ActionSpec, is_inferred: bool) -> Iterator[str]:
    values = record.action.reshape(len(record.action), -1)
    if not spec.continuous:
        if unused := sum(spec.sizes) - sum(len(np.unique(column)) for column in values.T):
            yield (
                f"Of the {sum(spec.sizes):,} choices of action, {unused:,} never occur. If actions are "
                "amounts rather than choices, give columns.action_space=continuous."
            )
        elif is_inferred and max(spec.sizes) > _MANY_CHOICES:
            yield (
                f"The actions are whole numbers, so they count as {max(spec.sizes):,} separate choices. If "
                "they are amounts, give columns.action_space=continuous."
            )
        return
    yield from _columns(record, ("action",), values)
    if is_inferred and first_row(values, is_fractional) is None:
        yield (
            "The actions are whole, but written as real numbers, so they count as amounts. "
            "If they are choices, give columns.action_space=discrete."
        )
        return
    if not spec.bounded:
        return
    low, high = np.array(spec.low), np.array(spec.high)
    margin = 1e-4 * (high - low)
    parts = (values[part] for part in chunks(values))
    piled = sum(int(((part < low + margin) | (part > high - margin)).sum()) for part in parts) / values.size
    if piled > _PILED:
        yield f"{piled:.0%} of the action values lie at the bounds of their space. Were they clipped?"
    if (high - low).min() > 2 and np.abs(values).max() <= 1 < min(-low.max(), high.min()):
        yield "All actions lie within ±1, although their space is wider. Were they saved before being scaled?"


def _rewards(record: Record) -> Iterator[str]:
    if record.reward is None:
        yield NO_REWARDS
    elif not record.reward.any():
        yield "Every reward is 0."
    elif _COST.search(name := record.origin.label(("reward",))) and record.reward.min() >= 0:
        yield f"{name} will be maximised. If it should be low, put a minus before it: columns.reward=-NAME."
    elif (largest := max(-record.reward.min(), record.reward.max())) > _HUGE:
        yield f"Rewards are as large as {largest:.3g}."


def _endings(record: Record, starts: np.ndarray) -> Iterator[str]:
    lengths, terminated = np.diff(starts), record.terminated[starts[1:] - 1]
    fix = "Give env= or max_episode_steps= to mark it."
    if not record.knows_resets:
        yield f"Nothing marks a time limit, so an episode that reached one runs on into the next. {fix}"
    at_longest = int((terminated & (lengths == lengths.max())).sum())
    if not record.knows_limits and at_longest > 1 and lengths.max() >= _SHORTEST_LIMIT:
        yield (
            f"{at_longest:,} episodes terminate at the greatest length, {lengths.max():,} steps, "
            f"which is probably a time limit. {fix}"
        )
    if not terminated.any():
        yield NO_TERMINATIONS
    if len(lengths) / 2 < (single := int((lengths == 1).sum())) and single > 1:
        yield (
            f"Of {len(lengths):,} episodes, {single:,} have a single step. "
            "Are the rows shuffled, or does a flag stay set?"
        )


def _repeated_episodes(record: Record, starts: np.ndarray) -> int:
    """Compares sums in which every value has a weight of its own, by its column and its step."""
    generator, count = np.random.default_rng(0), len(record.rows)
    digest = np.zeros(count)
    for values in (*record.states.values(), record.action):
        weights = generator.uniform(1, 2, values[0].size)
        for part in chunks(values, count):
            block = values[part] if values is record.action else values.take(record.rows[part], axis=0)
            digest[part] += (block.reshape(len(block), -1) * weights).sum(1)
    lengths = np.diff(starts)
    digest *= generator.uniform(1, 2, lengths.max())[np.arange(count) - np.repeat(starts[:-1], lengths)]
    sums = np.add.reduceat(digest, starts[:-1])[lengths > 1]
    return len(sums) - len(np.unique(sums))
