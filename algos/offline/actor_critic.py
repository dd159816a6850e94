"""The networks and settings that the value-based offline algorithms have in common."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from torch import Tensor, nn

from ...core.actions import ActionSpec
from ...core.critics import CriticEnsemble
from ...core.errors import ConfigError
from ...core.features import Features
from ...core.memory import require_memory
from ...core.optim import Adam, flatten_parameters
from ...core.settings import Count, Fraction, Positive, PositiveFraction
from .agent import OfflineAgent, OfflineConfig
from .with_dataset import RewardSettings

Network = TypeVar("Network", bound=nn.Module)


@dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(RewardSettings, OfflineConfig):
    gamma: Fraction = 0.99
    """The discount."""
    tau: PositiveFraction = 0.005
    """How far the target networks move towards the trained ones at each of their updates."""
    layer_norm: bool = False
    """LayerNorm in the critics, which limits their values for actions unlike the data's."""


@dataclass(frozen=True, kw_only=True)
class FineTuningConfig(ActorCriticConfig):
    offline_share: Fraction = 0.5
    """Online: the share of each batch that still comes from the dataset."""
    updates_per_step: Positive = 1.0
    """Online: gradient updates for each transition collected; it may be a fraction."""
    buffer_size: Count = 1_000_000
    """Online: newly played transitions kept for replay."""


class Target(nn.Module, Generic[Network]):
    """A slow copy of `network`, whose parameters must be the first that `optimizer` trains."""

    def __init__(self, network: Network, optimizer: Adam) -> None:
        super().__init__()
        self.network: Network = copy.deepcopy(network).requires_grad_(False)
        self._weights = flatten_parameters(list(self.network.parameters()))
        self._source = optimizer.flat[: len(self._weights)]

    def forward(self, *inputs: Any) -> Any:
        return self.network(*inputs)

    def follow(self, tau: float) -> None:
        self._weights.lerp_(self._source, tau)


def action_values(critics: nn.Module, features: Features, action: Tensor) -> Tensor:
    """Each critic's value of `action`, continuous or discrete: shape (members, batch)."""
    values: Tensor
    if action.is_floating_point():
        values = critics(features, action)
        return values
    values = critics(features)
    return values.gather(1, action.T.expand(len(values), 1, -1)).squeeze(1)


class ActorCritic(OfflineAgent):
    """A policy and twin critics. Only the critics train the encoders of images and texts, as in SAC."""

    takes_discrete_actions: ClassVar[bool] = True
    needs_bounds: ClassVar[bool] = True

    def checked_actions(self) -> ActionSpec:
        space = self.env.action_space
        action = ActionSpec.of(space)
        if len(action.sizes) > self.takes_discrete_actions:
            takes = "Box or Discrete" if self.takes_discrete_actions else "only Box"
            others = "bc" if len(action.sizes) > 1 else "bc, iql or cql"
            raise ConfigError(f"{self.name} takes {takes} actions, but these are {space}. Use {others}.")
        if self.needs_bounds and not action.bounded:
            raise ConfigError(
                f"{self.name} keeps its actions within their bounds, and those of {space} are not finite. "
                "Give the space finite bounds, or use bc or iql."
            )
        return action

    def build_critics(self, others: Iterable[nn.Parameter] = (), actions_each: int = 1) -> None:
        """`others` are trained along with them. Each update values `actions_each` actions in each state."""
        config, preprocessor = self.config, self.policy.preprocessor
        activations = 4 * config.batch_size * (2 * actions_each + 2) * sum(config.hidden)
        require_memory(activations, self.device, "An update", "algo.batch_size")
        self.critics = CriticEnsemble(
            preprocessor,
            self.policy.spec.action,
            config.hidden,
            config.activation,
            members=2,
            layer_norm=config.layer_norm,
        ).to(self.device)
        trained = [*self.critics.parameters(), *others, *preprocessor.parameters()]
        self.critic_optimizer = Adam(trained, config.lr)
        self.target_critics = Target(self.critics, self.critic_optimizer)

    def actor(self) -> nn.Module:
        """The policy without its encoders: from features to a distribution."""
        return nn.Sequential(self.policy.torso, self.policy.head)
