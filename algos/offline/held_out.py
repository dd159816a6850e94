"""Measuring an algorithm on the part of its dataset that it does not train on."""

import torch

from ..off_policy import Algorithm
from ..off_policy.batch import make_batch
from ..off_policy.dataset_source import DatasetSource
from ..off_policy.targets import TD_ERRORS

_BATCHES = 4


@torch.no_grad()
def held_out_losses(
    algorithm: Algorithm, logged: DatasetSource, generator: torch.Generator
) -> dict[str, float]:
    """The losses on a few fixed batches, and the error of the greedy actions."""
    policy, size = algorithm.policy, algorithm.config.batch_size
    rows = logged.held_out[: _BATCHES * size]
    means: dict[str, float] = {}
    for index in rows.split(size) if len(rows) else ():
        batch = make_batch(logged.at(index), policy, algorithm.reward_scale, generator)
        greedy = policy.distribution(batch.features, batch.mask)[0].mode()
        misses = (greedy - batch.action).square() if greedy.is_floating_point() else greedy != batch.action
        losses = algorithm.losses(batch) | {"action_error": misses.float().mean()}
        losses.pop(TD_ERRORS, None)
        for name, value in losses.items():
            key = f"held_out/{name}"
            means[key] = means.get(key, 0.0) + value.item() * len(index) / len(rows)
    return means
