"""What an off-policy algorithm writes, wherever its batches come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from ...core.actions import ActionSpec
from ...core.env import Env
from ...core.errors import ConfigError
from ...core.nn.critic_fields import CriticFields
from ...core.nn.critics import CriticEnsemble
from ...core.nn.features import Features
from ...core.nn.moments import RewardScale
from ...core.policy import Policy
from ...core.policy.value_function import ValueFunction
from ...core.rollout import Collector
from .batch import Batch
from .networks import Actor
from .noise import PinkNoise
from .targets import Target


class Algorithm(ABC):
    """Networks, losses and an update. The agent supplies the attributes below."""

    name: ClassVar[str]
    config: Any
    env: Env
    device: torch.device
    generator: torch.Generator
    collector: Collector
    reward_scale: RewardScale
    make_policy: Callable[..., Policy]
    graphed: Callable[..., Any]
    policy: Policy
    critic_fields: CriticFields | None = None
    """What gives batches the `privileged` features that only the critics read."""
    pink_noise: PinkNoise | None = None
    """What `explore` perturbs actions with, under `noise="pink"`. Losses always draw independent noise."""
    takes_dataset: ClassVar[bool] = False
    uses_rewards: ClassVar[bool] = True

    @abstractmethod
    def build_networks(self) -> None:
        """Create `policy`, the other networks and their optimisers."""

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Every loss, and any diagnostics, by name. It changes nothing."""

    @abstractmethod
    def update(self, batch: Batch) -> dict[str, Tensor]:
        """Take one step down the losses, and return them."""

    def explore(self, features: Features, mask: Tensor | None) -> Tensor:
        """The actions to play while training, in the form of `Batch.action`."""
        action: Tensor = self.policy.distribution(features, mask)[0].sample(self.generator)
        return action

    def anneal(self, progress: float) -> None:  # noqa: B027 (most algorithms have none)
        """Set what changes as `progress` goes from 0 to 1. While fine-tuning online it is 0 again."""

    def make_value_function(self) -> ValueFunction | None:
        """From `critics`, if there are any."""
        if not isinstance(critics := getattr(self, "critics", None), CriticEnsemble):
            return None
        unit = self.reward_scale.size.item()
        return ValueFunction(self.policy, critics, critics.arguments, unit, self.critic_fields)

    def require_actions(
        self, *, box: bool = True, discrete: bool = True, unbounded: bool = False, instead: str
    ) -> ActionSpec:
        """Refuse a kind of action that the algorithm cannot learn. `instead` names those that can."""
        space = self.env.action_space
        action = ActionSpec.of(space)
        is_taken = box if action.continuous else discrete and len(action.sizes) == 1
        if not is_taken:
            takes = "Box or Discrete" if box and discrete else "only Box" if box else "only Discrete"
            hint = " If the actions are amounts, say so with columns.action_space=continuous."
            hint *= self.takes_dataset and not action.continuous
            raise ConfigError(
                f"{self.name} takes {takes} actions, but these are {space}. Use {instead}.{hint}"
            )
        if not (action.bounded or unbounded):
            raise ConfigError(
                f"{self.name} keeps its actions within their bounds, and those of {space} are not finite. "
                f"Give the space finite bounds, or use {instead}."
            )
        return action

    def _networks_run_on_kernels(self) -> bool:
        networks = [each for each in vars(self).values() if isinstance(each, Actor | CriticEnsemble)]
        return (
            bool(networks)
            and all(each.runs_on_kernels for each in networks)
            and not self.policy.preprocessor.encoders
        )

    def _networks_were_loaded(self) -> None:
        for part in vars(self).values():
            if isinstance(part, Target):
                part.follow(1.0)
