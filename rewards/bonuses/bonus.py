"""What all bonuses share: a calibrated weight, and running normalisation."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...core.datasets import Dataset
from ...core.reward import Reward, RewardContext
from ...core.settings import checked
from ...core.transition import Transition
from ..scaling import Normalization, RunningScale
from .calibration import Calibration

logger = logging.getLogger("scoutrl")
_SAMPLED_ROWS = 4096


class Bonus(Reward):
    """A reward for novelty. Subclasses write `novelty`, which is then normalised and weighted.

    Args:
        weight: Multiplies the normalised bonus. By default it is calibrated on the task's rewards.
        normalize: With a given weight, divide by the running `mean` size, the `std`, the `std` of the
            `return`, or `none`.
    """

    stream = "intrinsic"
    calibration: Calibration | None

    def __init__(self, weight: float | None = None, normalize: Normalization = "mean") -> None:
        Reward.__init__(self, 1.0 if weight is None else weight)
        self._choose(weight, normalize)

    def _choose(self, weight: float | None, normalize: Normalization) -> None:
        self._has_fixed_weight, self._is_factor = weight is not None, False
        self.normalize: Normalization = checked("reward.normalize", normalize, Normalization)

    def become_factor(self) -> None:
        """A product is normalised and weighted as a whole."""
        self.normalize, self._is_factor = "none", True

    def bind(self, context: RewardContext) -> None:
        super().bind(context)
        stored_weight = context.stored_for(self).get("weight")
        if not self._has_fixed_weight and stored_weight is not None:
            self.weight, self._has_fixed_weight = stored_weight, True
        needs_weight = not (self._has_fixed_weight or self._is_factor)
        is_calibrated = needs_weight and context.keeps_units
        if needs_weight and not is_calibrated:
            logger.warning(
                f"The bonus {self.name} is multiplied or normalised, so it cannot calibrate its weight and "
                "has the weight 1. Give it a weight, or multiply two bonuses with BonusProduct."
            )
        if is_calibrated and self.passed_arguments().get("normalize", "mean") != "mean":
            logger.warning(
                f"reward.normalize={self.normalize} has no effect without reward.weight: "
                "a calibrated bonus is divided by its mean."
            )
        self.calibration = Calibration(self.name, context) if is_calibrated else None
        self.scale = RunningScale("mean" if is_calibrated else self.normalize, context)

    def novelty(self, batch: Transition) -> Tensor:
        """The bonus as its paper defines it, before normalisation and weight."""
        raise NotImplementedError(f"{type(self).__name__} must define novelty(batch).")

    def plan(self, total_steps: int) -> None:
        if self.calibration is not None:
            self.calibration.budget = total_steps

    def fit(self, dataset: Dataset) -> None:
        super().fit(dataset)
        if self.calibration is not None:  # a dataset holds what there is to find
            self.calibration.give_up_lead()

    def absorb(self, rollout: Transition) -> None:
        super().absorb(rollout)
        self.scale.update(self.novelty, rollout)
        if self.calibration is not None:
            self.calibration.update(rollout, float(self.scale.latest_mean * self.scale.factor))

    def score(self, batch: Transition) -> Tensor:
        return self.novelty(batch) * self.scale.factor

    def terms(self, batch: Transition) -> dict[str, Tensor]:
        terms = super().terms(batch)
        if self.calibration is None:
            return terms
        return {name: self.calibration(term) for name, term in terms.items()}

    def bonuses(self) -> list[Reward]:
        return [self]

    def description(self, hidden_fields: Sequence[str]) -> str:
        weight = f"{self.weight:g}" if self.calibration is None else "calibrated on the task's rewards"
        return f"{super().description(hidden_fields)}; its weight is {weight}"

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({} if self._has_fixed_weight else {"weight": None})


def observe_again(bonus: Bonus, rollout: Transition) -> None:
    """Replace the notes on the first rollout, which was observed before anything was known of its units."""
    if rollout.note is not None:
        bonus.forget_episodes()
        for time in range(len(rollout.reward)):
            rollout.note[time] = bonus.observe(rollout.map(lambda values, time=time: values[time]))


def even_sample(dataset: Dataset, fields: Sequence[str]) -> Transition:
    rows = torch.arange(0, len(dataset), 1 + len(dataset) // _SAMPLED_ROWS, device=dataset.device)
    return dataset.read(rows, fields)
