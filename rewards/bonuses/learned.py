"""What the bonuses with networks share: their settings, and how they are trained."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from ...core.datasets import Dataset
from ...core.nn.features import Preprocessor
from ...core.nn.networks import seeded_initialization
from ...core.nn.optim import Adam
from ...core.reward import RewardContext, field_names
from ...core.seeding import branch, make_generator
from ...core.settings import Positive, PositiveFraction, PositiveInt, Widths, checked
from ...core.transition import Transition
from ...core.tree import Tree, tree_map
from ..common.history import History
from ..common.inputs import StateView, stored_fields
from ..scaling import Normalization
from .bonus import Bonus, even_sample, observe_again

_HISTORY_ROWS = 100_000
_STEPS_BETWEEN_UPDATES = 8
_TRAIN_SHARE, _FEWEST_BATCHES = 0.25, 4  # as RND's authors did with many environments


class LearnedBonus(Bonus):
    """Subclasses write `build`, `losses` and `novelty`.

    Of a rollout that fills a batch, a share is trained on once. Steps that come a few at a time, as SAC's do,
    go into a history, from which a batch is drawn at every eighth. Batches hold all environments at some of
    the times, so the order of the environments does not matter.

    Args:
        train_share: The share of each rollout that the networks learn from, but at least four batches. By
            default a quarter.
    """

    capturable = True
    network: nn.Module
    preprocessor_of: str
    """Where in `network` the preprocessor is whose statistics are used."""

    def __init__(
        self,
        weight: float | None = None,
        *,
        fields: Sequence[str] = (),
        hidden: Sequence[int] = (64,),
        features: int = 32,
        lr: float = 1e-3,
        batch_size: int = 512,
        train_share: float | None = None,
        normalize: Normalization = "mean",
    ) -> None:
        super().__init__(weight, normalize)
        self.names = field_names(fields)
        self.fields = stored_fields(self.names)
        self.hidden: tuple[int, ...] = checked("reward.hidden", hidden, Widths)
        self.features: int = checked("reward.features", [features], Widths)[0]
        self.lr: float = checked("reward.lr", lr, Positive)
        self.batch_size: int = checked("reward.batch_size", batch_size, PositiveInt)
        self.train_share = checked("reward.train_share", train_share, PositiveFraction | None)

    def bind(self, context: RewardContext) -> None:
        super().bind(context)
        if self.train_share is None:  # it stays so in a run of the first release, which learned from all
            stored = context.stored_for(self)
            self.train_share = stored.get("train_share") if stored else _TRAIN_SHARE
        self.view = StateView(self.names, context)
        with seeded_initialization(branch(context.seed, "networks")):
            self.network = self.build(context).to(context.device)
        self.optimizer = Adam(self.network.parameters(), self.lr, max_grad_norm=10.0)
        self.generator = make_generator(branch(context.seed, "batches"))
        self.history = History(_HISTORY_ROWS)

    def build(self, context: RewardContext) -> nn.Module:
        raise NotImplementedError

    def losses(self, before: Tree, action: Tensor, after: Tree) -> dict[str, Tensor]:
        """Named parts, whose sum is minimised."""
        raise NotImplementedError

    def fit(self, dataset: Dataset) -> None:
        super().fit(dataset)
        self._preprocessor().update(self.view.after(even_sample(dataset, self.fields)))

    def absorb(self, rollout: Transition) -> None:
        preprocessor = self._preprocessor()
        is_first = preprocessor.normalizer is not None and not preprocessor.normalizer.moments.count
        preprocessor.update(self.view.after(rollout.flatten()))
        if is_first:
            observe_again(self, rollout)
        super().absorb(rollout)

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        losses: dict[str, Tensor] = {}
        for batch in self._batches((self.view.before(rollout), rollout.action, self.view.after(rollout))):
            losses = self.losses(*tree_map(lambda values: values.flatten(0, 1), batch))
            self.optimizer.minimize(torch.stack(list(losses.values())).sum())
        return {f"{self.name}/{name}": loss.detach() for name, loss in losses.items()}

    def settings(self) -> dict[str, Any]:
        settings = super().settings() | {"fields": self.names, "train_share": self.train_share}
        return {key: value for key, value in settings.items() if key != "train_share" or value}

    def _preprocessor(self) -> Preprocessor:
        return cast(Preprocessor, self.network.get_submodule(self.preprocessor_of))

    def _batches(self, steps: tuple[Tree, Tensor, Tree]) -> Iterator[Tree]:
        length, envs = steps[1].shape[:2]
        times_at_once = max(1, self.batch_size // envs)
        if length >= times_at_once:
            order = torch.randperm(length, generator=self.generator).to(steps[1].device)
            batches = order.tensor_split(length // times_at_once)
            for times in batches[: max(_FEWEST_BATCHES, math.ceil((self.train_share or 1) * len(batches)))]:
                yield tree_map(lambda values, times=times: values.index_select(0, times), steps)
            return
        self.history.add(steps)
        if self.history.written % _STEPS_BETWEEN_UPDATES < length:
            yield self.history.at(
                torch.randint(len(self.history), (times_at_once,), generator=self.generator)
            )
