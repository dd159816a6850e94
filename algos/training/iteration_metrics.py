"""The numbers that an iteration returns, checked and brought to the host."""

import math
import statistics
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ...core.errors import TrainingError


def require_finite(metrics: Mapping[str, Tensor | float]) -> dict[str, float]:
    """The metrics as numbers. A reward term is blamed first, since it would spoil the losses too."""
    values = _as_floats(metrics)
    for name in sorted(values, key=lambda name: not name.startswith("reward/")):
        if not math.isfinite(values[name]):
            fault = f"{name} is {values[name]}"
            raise TrainingError(
                f"A reward returned a value that is not finite: {fault}."
                if name.startswith("reward/")
                else f"Learning diverged: {fault}. Lower algo.lr, or scale the reward down."
            )
    return values


def _as_floats(metrics: Mapping[str, Tensor | float]) -> dict[str, float]:
    """One transfer from the device, however many metrics there are."""
    tensors = {name: value.detach().float() for name, value in metrics.items() if isinstance(value, Tensor)}
    values = dict(zip(tensors, torch.stack(list(tensors.values())).tolist(), strict=True)) if tensors else {}
    return {name: values[name] if name in values else float(value) for name, value in metrics.items()}


def mean_metrics(of_processes: Sequence[dict[str, float]]) -> dict[str, float]:
    return {
        name: statistics.fmean(each[name] for each in of_processes if name in each)
        for name in of_processes[0]
    }
