"""Bonuses in an embedding that is learned by telling which action led from one state to the next."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...core.actions import ActionSpec
from ...core.errors import ConfigError
from ...core.memory import require_memory
from ...core.reward import RewardContext
from ...core.settings import Positive, checked
from ...core.spaces import Leaf
from ...core.transition import Transition
from ...core.tree import Tree, tree_map
from ..common.embedding import ActionCodes, Embedding, TwoLayers
from ..scaling import Normalization
from .ellipse import Ellipse
from .learned import LearnedBonus


class Dynamics(nn.Module):
    """An embedding with an inverse model. It has no use for what actions cannot change, such as noise."""

    def __init__(
        self, leaves: Sequence[Leaf], action: ActionSpec, hidden: Sequence[int], size: int, unit_length: bool
    ) -> None:
        super().__init__()
        self.unit_length = unit_length
        self.embedding, self.codes = Embedding(leaves, hidden, size), ActionCodes(action)
        self.inverse = TwoLayers(2 * size, hidden[-1], self.codes.size)

    def forward(self, states: Tree) -> Tensor:
        embedded: Tensor = self.embedding(states)
        return nn.functional.layer_norm(embedded, embedded.shape[1:]) if self.unit_length else embedded

    def of_pairs(self, before: Tree, after: Tree) -> tuple[Tensor, ...]:
        """The embeddings of both, from one pass."""
        embedded: Tensor = self(tree_map(lambda *both: torch.cat(both), before, after))
        return embedded.chunk(2)

    def inverse_loss(self, before: Tensor, action: Tensor, after: Tensor) -> Tensor:
        guess, taken = self.inverse(before, after), self.codes(action)
        if self.codes.spec.continuous:
            return nn.functional.mse_loss(guess, taken)
        parts = guess.T.contiguous().split(self.codes.spec.sizes)
        return -(torch.cat([part.log_softmax(0) for part in parts]) * taken.T).sum(0).mean()


class _OnDynamics(LearnedBonus):
    preprocessor_of = "embedding.preprocessor"
    network: Dynamics
    wants_unit_length = False

    def build(self, context: RewardContext) -> Dynamics:
        action = ActionSpec.of(context.action_space)
        if max(action.sizes, default=1) == 1 and action.low == action.high:
            raise ConfigError(
                f"The bonus {self.name} learns by telling actions apart, and {context.action_space} has "
                "only one. Use rnd or count."
            )
        if self.features < 3:
            raise ConfigError(f"reward.features must be at least 3, got {self.features}.")
        # It keeps the scale from drifting, but would make a small step near the average vector look large.
        unit_length = self.wants_unit_length and any(leaf.kind != "vector" for leaf in self.view.leaves)
        return Dynamics(self.view.leaves, action, self.hidden, self.features, unit_length)

    def losses(self, before: Tree, action: Tensor, after: Tree) -> dict[str, Tensor]:
        start, end = self.network.of_pairs(before, after)
        return {"inverse_loss": self.network.inverse_loss(start, action, end)}


class ICM(_OnDynamics):
    """Curiosity: the error of a model that predicts the next state's embedding (Pathak et al., 2017).

    Args:
        fields: What the networks read; by default the observation, which is `obs`.
        features: The size of the embedding.
    """

    name = "icm"

    def build(self, context: RewardContext) -> Dynamics:
        network = super().build(context)
        network.predictor = TwoLayers(self.features + network.codes.size, self.hidden[-1], self.features)
        return network

    def novelty(self, batch: Transition) -> Tensor:
        before, after = self.network(self.view.before(batch)), self.network(self.view.after(batch))
        return self._surprise(before, batch.action, after)

    def losses(self, before: Tree, action: Tensor, after: Tree) -> dict[str, Tensor]:
        start, end = self.network.of_pairs(before, after)
        return {
            "inverse_loss": self.network.inverse_loss(start, action, end),
            # Detached, or the embedding would learn to be easy to predict.
            "forward_loss": self._surprise(start.detach(), action, end.detach()).mean(),
        }

    def _surprise(self, before: Tensor, action: Tensor, after: Tensor) -> Tensor:
        change = self.network.get_submodule("predictor")(before, self.network.codes(action))
        error: Tensor = (before + change - after).square().mean(1)
        return error / 2


class Impact(_OnDynamics):
    """RIDE's global factor: how far a step moves the embedding."""

    name = "ride"

    def novelty(self, batch: Transition) -> Tensor:
        change: Tensor = self.network(self.view.after(batch)) - self.network(self.view.before(batch))
        return change.square().sum(1).sqrt()


class E3B(_OnDynamics):
    """How far a state's embedding lies outside the ellipse of its episode so far (Henaff et al., 2022).

    Args:
        fields: What the networks read; by default the observation, which is `obs`.
        features: The size of the embedding. Each environment keeps a square matrix of that size.
        ridge: λ, where embeddings have a length of about 1.
    """

    name = "e3b"
    wants_unit_length = True

    def __init__(
        self,
        weight: float | None = None,
        *,
        fields: Sequence[str] = (),
        hidden: Sequence[int] = (64,),
        features: int = 64,
        ridge: float = 0.01,
        lr: float = 1e-4,
        batch_size: int = 512,
        train_share: float | None = None,
        normalize: Normalization = "mean",
    ) -> None:
        learning = {"hidden": hidden, "features": features, "lr": lr, "batch_size": batch_size}
        super().__init__(weight, fields=fields, train_share=train_share, normalize=normalize, **learning)  # type: ignore[arg-type]
        self.ridge: float = checked("reward.ridge", ridge, Positive)

    def bind(self, context: RewardContext) -> None:
        require_memory(4 * context.num_envs * self.features**2, context.device, "E3B", "reward.features")
        super().bind(context)
        self.ellipse = Ellipse(context.num_envs, self.features, self.ridge)

    def observe(self, step: Transition) -> Tensor:
        return self._distances(step, step.ended[None])[0]

    def observe_rollout(self, rollout: Transition) -> Tensor:
        return self._distances(rollout.flatten(), rollout.ended)

    @torch.no_grad()
    def _distances(self, steps: Transition, ended: Tensor) -> Tensor:
        embedded = self.network(self.view.after(steps)).mul_(self.features**-0.5)
        return self.ellipse.of_steps(embedded.unflatten(0, ended.shape), ended)

    def forget_episodes(self) -> None:
        self.ellipse.clear(torch.ones_like(self.ellipse.has_started))

    def novelty(self, batch: Transition) -> Tensor:
        return batch.note
