"""Giving a dataset the rewards of any `Reward`."""

import torch
from torch import Tensor

from ...core.errors import ConfigError
from ...core.replay.storage import put
from ...core.reward import Reward, sum_of_terms
from ...core.transition import Transition
from ...core.tree import tree_items, tree_map
from ..off_policy.dataset_source import DatasetSource


def relabel(logged: DatasetSource, num_envs: int) -> dict[str, Tensor | float]:
    """Show the reward the whole dataset, as if `num_envs` environments were playing it, and then score it.

    Returns the mean of each term, and the reward's own metrics.
    """
    objective = logged.objective
    metrics = {} if objective.reward is None else _show(logged, objective.reward, num_envs)
    totals: dict[str, Tensor] = {}
    with torch.no_grad():
        for index in logged.chunks():
            terms = objective.terms(logged.for_reward(index))
            logged.rewards[index] = sum_of_terms(terms)
            totals = {name: totals.get(name, 0) + term.double().sum() for name, term in terms.items()}
    _require_finite(logged)
    return metrics | {f"reward/{name}": total / len(logged) for name, total in totals.items()}


def _show(logged: DatasetSource, reward: Reward, num_envs: int) -> dict[str, Tensor | float]:
    reward.fit(logged.dataset)
    size, starts = len(logged), logged.dataset.record.episode_starts()
    length = -(-size // num_envs)
    firsts = logged.rows(0, num_envs) * length
    # The last transition ends an episode, so the reward remembers nothing of this question.
    with torch.no_grad():
        note = reward.observe(logged.read(torch.full_like(firsts, size - 1), reward.fields))
    logged.notes = tree_map(lambda values: values.new_zeros(size, *values.shape[1:]), note)
    has_memory = any(True for _ in tree_items(note))

    if has_memory:
        # An environment may begin within an episode, whose earlier steps the reward must have observed.
        begins = [env * length % size for env in range(num_envs)]
        lead = max(begin - int(starts[starts.searchsorted(begin, "right") - 1]) for begin in begins)
        with torch.no_grad():
            for time in range(-lead, 0):
                reward.observe(logged.read((firsts + time) % size, reward.fields))

    metrics: dict[str, Tensor | float] = {}
    for times in logged.rows(0, length).split(max(1, logged.rows_at_once // num_envs)):
        index = (times[:, None] + firsts) % size
        with torch.no_grad():
            if has_memory:
                _observe(logged, reward, index)
            rollout = _as_rollout(logged.for_reward(index.flatten()), num_envs)
            reward.absorb(rollout)
        metrics |= reward.update(rollout)
    reward.forget_episodes()
    return metrics


def _observe(logged: DatasetSource, reward: Reward, index: Tensor) -> None:
    """`index` has shape (time, num_envs)."""
    steps = _as_rollout(logged.read(index.flatten(), reward.fields), index.shape[1])
    for time, rows in enumerate(index):
        step = Transition(**tree_map(lambda values, time=time: values[time], vars(steps)))
        tree_map(lambda kept, new, rows=rows: put(kept, rows, new), logged.notes, reward.observe(step))


def _as_rollout(batch: Transition, num_envs: int) -> Transition:
    return batch.map(lambda values: values.unflatten(0, (-1, num_envs)))


def _require_finite(logged: DatasetSource) -> None:
    if len(faults := (~logged.rewards.isfinite()).nonzero()):
        record, step = logged.dataset.record, int(faults[0])
        place = record.origin.place(int(record.rows[step]))
        raise ConfigError(f"{place}: the reward gives {logged.rewards[step].item()} there.")
