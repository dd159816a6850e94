"""A reward from a ranking of factors: HERON (Bukharin et al., 2025)."""

import re
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ...core.errors import ConfigError
from ...core.reward import RewardContext
from ...core.settings import NonNegative, checked
from ...core.transition import Transition
from ...core.tree import Tree, tree_map
from ..common.history import History
from ..programs import ProgramError, action_arguments, compile_expression
from .base import LearnedReward, updates_due
from .models import Ensemble
from .preferences import preference_loss

_HISTORY_ROWS, _BATCH = 20_000, 128
_STEPS_FOR_A_FIT, _UPDATES_OF_A_FIT, _MOST_FITS = 400, 8, 4
_ROUNDING_NOISE = 1e-6  # of a factor's size: a constant one must decide nothing


def ranked_preferences(factors: Tensor, margins: Tensor) -> Tensor:
    """For each two rows of `factors`: 1 if the first wins, -1 if the second does, 0 if none.

    The first factor in which they differ by more than its margin decides.
    """
    verdicts = torch.zeros(len(factors), len(factors), device=factors.device)
    for values, margin in zip(factors.T, margins, strict=True):
        gaps = values[:, None] - values
        verdicts = torch.where(verdicts == 0, gaps.sign() * (gaps.abs() > margin), verdicts)
    return verdicts


class Heron(LearnedReward):
    """A reward that orders steps as a ranking of factors does, without a weight for any of them.

    Args:
        factors: Fields or expressions over them, the most important first, signed so that more is better.
        margin: A factor decides once two steps differ by this many of its standard deviations.
        fields: What the network reads beside the action; by default the observation, which is `obs`.
    """

    model: Ensemble

    def __init__(
        self,
        factors: Sequence[str],
        *,
        margin: float = 1.0,
        fields: Sequence[str] = (),
        hidden: Sequence[int] = (64, 64),
        lr: float = 1e-3,
        weight: float = 1.0,
    ) -> None:
        super().__init__(weight, fields, hidden, lr)
        factors = [factors] if isinstance(factors, str) else factors
        are_texts = isinstance(factors, Sequence) and all(isinstance(each, str) for each in factors)
        if not are_texts or not factors:
            raise ConfigError(f"reward.factors must list fields or expressions, got {factors!r}.")
        self.factors = tuple(factors)
        self.margin: float = checked("reward.margin", margin, NonNegative)

    def build(self, context: RewardContext) -> Ensemble:
        return Ensemble(context, self.names, self.hidden, output="mean", caution=0.0)

    def bind(self, context: RewardContext) -> None:
        self._programs = []
        actions = action_arguments(context.action_space)
        for text in self.factors:
            expression = re.sub(r"^(-?)([A-Za-z_]\w*)$", r"\1s.\2", text)  # a bare field
            try:
                self._programs.append(compile_expression(expression, context.fields, **actions))
            except ProgramError as error:
                raise ConfigError(f"reward.factors has {text!r}: {error}") from error
        read = [name for program in self._programs for name in program.fields]
        self.fields = tuple(dict.fromkeys([*self.fields, *read]))
        super().bind(context)
        self.history = History(_HISTORY_ROWS)

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        self.history.add(
            tree_map(lambda values: values.unflatten(0, rollout.reward.shape), self._rows(rollout.flatten()))
        )
        metrics: Mapping[str, Tensor] = {}
        for _ in range(updates_due(self.history.written, rollout, _STEPS_FOR_A_FIT, _MOST_FITS)):
            metrics = self._fit(*self.history.sample(_UPDATES_OF_A_FIT * _BATCH, self.generator))
        return metrics

    def _rows(self, batch: Transition) -> tuple[Tree, Tensor]:
        factors = [
            each(batch.next_fields, batch.action, batch.fields).expand_as(batch.reward)
            for each in self._programs
        ]
        return self.model.inputs(batch), torch.stack(factors, 1)

    def _fit(self, inputs: Tree, factors: Tensor) -> dict[str, Tensor]:
        if not factors.isfinite().all():
            faulty = self.factors[int(factors.isfinite().all(0).int().argmin())]
            raise ConfigError(f"reward.factors has {faulty!r}, which is not always finite.")
        self.model.preprocessor.update(inputs)
        margins = self.margin * factors.std(0) + _ROUNDING_NOISE * factors.abs().mean(0)
        for rows in torch.arange(len(factors), device=factors.device).split(_BATCH):
            verdicts = ranked_preferences(factors[rows], margins)
            rewards = self.model(tree_map(lambda values, rows=rows: values[rows], inputs))[0]
            winners, losers = (verdicts > 0).nonzero().T
            loss = preference_loss(rewards[winners], rewards[losers], torch.ones_like(rewards[winners]))
            if len(winners):
                self.optimizer.minimize(loss)
        self.model.standardize(inputs, keep_level=False)
        return {"heron/loss": loss.detach().nan_to_num(), "heron/decided": verdicts.abs().mean()}
