"""Random network distillation (Burda et al., 2019)."""

from collections.abc import Sequence

from torch import Tensor, nn

from ...core.nn.features import Features
from ...core.nn.moments import Normalizer
from ...core.reward import RewardContext
from ...core.settings import Fraction, checked
from ...core.spaces import Leaf
from ...core.transition import Transition
from ...core.tree import Tree
from ..common.embedding import Embedding
from .learned import LearnedBonus

_CLIP = 5.0


class Distillation(nn.Module):
    """A frozen random network, and a deeper one that learns to predict it."""

    def __init__(self, leaves: Sequence[Leaf], hidden: Sequence[int], features: int) -> None:
        super().__init__()
        self.target = Embedding(leaves, hidden, features).requires_grad_(False)
        self.predictor = Embedding(leaves, (*hidden, hidden[-1]), features)
        self.pixel_statistics = nn.ModuleList(
            Normalizer(leaf.size) for leaf in leaves if leaf.kind == "image"
        )

    def forward(self, states: Tree) -> Tensor:
        """The mean squared error of the prediction, shape (batch,)."""
        features = self._whitened(self.target.preprocessor.prepare(states))
        return (self.predictor.from_prepared(features) - self.target.from_prepared(features)).square().mean(1)

    def add_pixels(self, states: Tree) -> None:
        images = self.target.preprocessor.prepare(states).unencoded if self.pixel_statistics else ()
        for statistics, each in zip(self.pixel_statistics, images, strict=False):
            assert isinstance(statistics, Normalizer)
            statistics.update(each.flatten(1))

    def _whitened(self, features: Features) -> Features:
        """A random network cannot learn to ignore the background, so that is taken out of its input."""
        images = [
            255 * statistics(each.flatten(1)).clamp_(-_CLIP, _CLIP).view(each.shape)  # encoders expect bytes
            for statistics, each in zip(self.pixel_statistics, features.unencoded, strict=False)
        ]
        dense = None if features.dense is None else features.dense.clamp(-_CLIP, _CLIP)
        return Features(dense, features.codes, (*images, *features.unencoded[len(images) :]))


class RND(LearnedBonus):
    """The error of a network that learns to predict a fixed random one: large where it has seen little.

    Args:
        fields: What the networks read; by default the observation, which is `obs`.
        features: The outputs of both networks.
    """

    name = "rnd"
    preprocessor_of = "target.preprocessor"
    network: Distillation

    def build(self, context: RewardContext) -> nn.Module:
        return Distillation(self.view.leaves, self.hidden, self.features)

    def absorb(self, rollout: Transition) -> None:
        self.network.add_pixels(self.view.after(rollout.map(lambda values: values[-1])))
        super().absorb(rollout)

    def novelty(self, batch: Transition) -> Tensor:
        return self.network(self.view.after(batch))

    def losses(self, before: Tree, action: Tensor, after: Tree) -> dict[str, Tensor]:
        return {"loss": self.network(after).mean()}


def novelty_gain(before: Tensor, after: Tensor, alpha: float) -> Tensor:
    return (after - alpha * before).clamp(min=0)


class NoveltyGain(RND):
    """NovelD's global factor: how far RND's unsquared error exceeds `alpha` times the last state's."""

    def __init__(
        self, alpha: float, fields: Sequence[str], hidden: Sequence[int], lr: float, train_share: float | None
    ) -> None:
        super().__init__(fields=fields, hidden=hidden, lr=lr, train_share=train_share)
        self.alpha: float = checked("reward.alpha", alpha, Fraction)

    def novelty(self, batch: Transition) -> Tensor:
        before, after = self.network(self.view.before(batch)), self.network(self.view.after(batch))
        return novelty_gain(before.sqrt(), after.sqrt(), self.alpha)
