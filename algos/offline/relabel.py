"""Giving a dataset the rewards of any `Reward`."""

import torch
from torch import Tensor

from ...core.errors import ConfigError
from ...core.replay.storage import put
from ...core.reward import Reward, sum_of_terms
from ...core.transition import Transition
from ...core.tree import tree_items, tree_map
from .experience import Experience


def relabel(experience: Experience, lanes: int) -> dict[str, Tensor | float]:
    """Show the reward the whole dataset, as if `lanes` environments were playing it, and then score it.

    Returns the mean of each term, and the reward's own metrics.
    """
    objective = experience.objective
    metrics = {} if objective.reward is None else _show(experience, objective.reward, lanes)
    totals: dict[str, Tensor] = {}
    with torch.no_grad():
        for index in experience.chunks():
            terms = objective.terms(experience.for_reward(index))
            experience.rewards[index] = sum_of_terms(terms)
            totals = {name: totals.get(name, 0) + term.double().sum() for name, term in terms.items()}
    _require_finite(experience)
    return metrics | {f"reward/{name}": total / len(experience) for name, total in totals.items()}


def _show(experience: Experience, reward: Reward, lanes: int) -> dict[str, Tensor | float]:
    reward.fit(experience.dataset)
    size, starts = len(experience), experience.dataset.record.episode_starts()
    length = -(-size // lanes)
    firsts = experience.rows(0, lanes) * length
    # The last transition ends an episode, so the reward remembers nothing of this question.
    with torch.no_grad():
        note = reward.observe(experience.read(torch.full_like(firsts, size - 1), reward.fields))
    experience.notes = tree_map(lambda values: values.new_zeros(size, *values.shape[1:]), note)
    has_memory = any(True for _ in tree_items(note))

    if has_memory:
        # A lane may begin within an episode, whose earlier steps the reward must have observed.
        begins = [lane * length % size for lane in range(lanes)]
        lead = max(begin - int(starts[starts.searchsorted(begin, "right") - 1]) for begin in begins)
        with torch.no_grad():
            for time in range(-lead, 0):
                reward.observe(experience.read((firsts + time) % size, reward.fields))

    metrics: dict[str, Tensor | float] = {}
    for times in experience.rows(0, length).split(max(1, experience.rows_at_once // lanes)):
        index = (times[:, None] + firsts) % size
        with torch.no_grad():
            if has_memory:
                _observe(experience, reward, index)
            rollout = _as_rollout(experience.for_reward(index.flatten()), lanes)
            reward.absorb(rollout)
        metrics |= reward.update(rollout)
    reward.forget_episodes()
    return metrics


def _observe(experience: Experience, reward: Reward, index: Tensor) -> None:
    """`index` has shape (time, lanes)."""
    steps = _as_rollout(experience.read(index.flatten(), reward.fields), index.shape[1])
    for time, rows in enumerate(index):
        step = Transition(**tree_map(lambda values, time=time: values[time], vars(steps)))
        tree_map(lambda kept, new, rows=rows: put(kept, rows, new), experience.notes, reward.observe(step))


def _as_rollout(batch: Transition, lanes: int) -> Transition:
    return batch.map(lambda values: values.unflatten(0, (-1, lanes)))


def _require_finite(experience: Experience) -> None:
    if len(faults := (~experience.rewards.isfinite()).nonzero()):
        record, step = experience.dataset.record, int(faults[0])
        place = record.origin.place(int(record.rows[step]))
        raise ConfigError(f"{place}: the reward gives {experience.rewards[step].item()} there.")
