"""Residual RL: TD3 learns a bounded correction to the actions of a frozen base."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from torch import Tensor

from ..core.errors import ConfigError
from ..core.nn.features import Features
from ..core.nn.optim import Adam
from ..core.policy import Policy
from ..core.policy.controller import Controller
from ..core.policy.residual import ResidualPolicy, corrected
from ..core.policy.spec import PolicySpec
from ..core.rollout import Collector
from ..core.settings import Positive, PositiveInt, Range, Settings, Whole, checked
from .loading import load_policy
from .off_policy import Batch, OffPolicyAgent, OffPolicyConfig
from .off_policy.agent import narrowed
from .off_policy.networks import Actor, make_critics
from .off_policy.targets import Target
from .residual_base.controllers import base_name, controller_of
from .residual_base.env import BASE_ACTION, BaseActionInput, WithBaseAction
from .residual_base.source import read_base_policy, require_fit
from .td3 import TD3Settings, TwinDelayed
from .training.origin import weights_digest
from .training.presets import Preset, sac_preset
from .warm_start.start import policy_share

logger = logging.getLogger("scoutrl")


@dataclass(frozen=True, kw_only=True)
class ResidualConfig(TD3Settings, OffPolicyConfig):
    max_correction: Annotated[float, Range(1e-6, 2)] = 0.3
    """The most that is added to an action, where its range is [-1, 1]."""
    actor_lr_fraction: Positive = 0.1
    """The learning rate of the correction, as a share of `lr`."""
    warmup_steps: Whole = 5000
    """Steps of the base with random corrections before the first update."""
    layer_norm: bool = True
    """LayerNorm in the critics, which limits their values for actions that were never tried."""
    n_step: PositiveInt = 3


class CorrectionActor(Actor):
    def __init__(self, policy: ResidualPolicy) -> None:
        super().__init__(policy)
        self.max_correction = policy.max_correction

    def forward(self, features: Features, mask: Tensor | None = None) -> Any:
        assert features.privileged is not None
        return corrected(features.privileged, super().forward(features.for_critic()), self.max_correction)


class Residual(TwinDelayed, OffPolicyAgent):
    """Residual RL (Johannink et al., 2019), off-policy as in ResFiT (Ankile et al., 2025). Box actions.

    Args:
        base: A run, a policy, a Stable-Baselines3 agent, or a controller from an observation to an action.
        critic_warmup_steps: How long the correction is held as it is, while the critics learn.
        options: The other arguments of `Agent`.
    """

    name = "residual"
    Config = ResidualConfig
    config: ResidualConfig
    policy: ResidualPolicy

    def __init__(
        self,
        env: Any,
        config: Settings | None = None,
        *,
        base: Any = None,
        critic_warmup_steps: int | None = None,
        **options: Any,
    ) -> None:
        if base is None:
            raise ConfigError(
                "algo=residual corrects a base. Say which, such as base=runs/old or base=module:name."
            )
        self._base_record = {"base": base_name(base)}
        self._bases = [base, controller_of(base)]  # in a list, which checkpoints leave out
        self._chosen_warmup = checked("critic_warmup_steps", critic_warmup_steps, Whole | None)
        super().__init__(env, config, **options)

    @classmethod
    def preset(cls, env_name: str, on_gpu: bool, config: Settings) -> Preset:
        return narrowed(sac_preset(env_name, "fast"), cls.Config)

    def build_networks(self) -> None:
        config = self.config
        action = self.require_actions(discrete=False, instead="init_from= with ppo")
        self.policy = self._make_residual_policy()
        self.actor = CorrectionActor(self.policy)
        self._with_base = WithBaseAction(self.env, self.policy)
        self.critic_fields = BaseActionInput([BASE_ACTION], self._with_base.fields).to(self.device)
        self.critics = make_critics(self.policy, config, privileged_size=action.size)
        encoders = self.policy.preprocessor.parameters()
        self.critic_optimizer = Adam([*self.critics.parameters(), *encoders], config.lr)
        self.actor_optimizer = Adam(self.actor.parameters(), config.actor_lr_fraction * config.lr)
        self.target_critics = Target(self.critics, self.critic_optimizer)
        self.target_actor = Target(self.actor, self.actor_optimizer)

    def actor_loss(self, batch: Batch) -> Tensor:
        """TD3's. The gradient passes through the clip, or a base at its bound could never be corrected."""
        action = self.actor(batch.detached).mode()
        clipped = action + (action.clamp(-1, 1) - action).detach()
        return -self.critics.frozen(batch.detached, clipped).mean()

    def explore(self, features: Features, mask: Tensor | None) -> Tensor:
        action = super().explore(features._replace(privileged=self._with_base.action), mask)
        if self.steps >= self.config.warmup_steps or self._warm_start:
            return action
        uniform = self.policy.to_env.uniform(len(action), self.generator)
        return self._with_base.action + self.config.max_correction * uniform

    def anneal(self, progress: float) -> None:
        """The correction waits for the critics, as the policy of a warm start does."""
        if not self._warm_start:
            share = policy_share(self.steps, self._critic_warmup_steps())
            self.actor_optimizer.lr.fill_(share * self.config.actor_lr_fraction * self.config.lr)

    def learn(self, steps: float | None = None, **options: Any) -> dict[str, Any]:
        summary = super().learn(steps, **options)
        if not self._warm_start and self.config.warmup_steps < self.steps <= self._critic_warmup_steps():
            logger.warning(
                f"The correction begins to learn only after {self._critic_warmup_steps():,} steps."
            )
        return summary

    def make_collector(self, steps: int) -> Collector:
        return Collector(self._with_base, self.objective, self.policy.frames, steps, (BASE_ACTION,))

    def make_value_function(self) -> None:
        """Its critics read the base's action, which is no function of one state where the base has memory."""

    def settings(self) -> dict[str, Any]:
        chosen = {} if self._chosen_warmup is None else {"critic_warmup_steps": self._chosen_warmup}
        return super().settings() | self._base_record | chosen

    def _load_inputs(self) -> None:
        if self.config.frame_stack > 1:
            raise ConfigError(
                "algo.frame_stack does not apply to algo=residual. A base keeps its own frames."
            )
        if self.config.hindsight:
            raise ConfigError(
                "algo.hindsight does not apply to algo=residual: replay holds the base's actions for the "
                "real goals only."
            )
        if self.env.normalizers:
            raise ConfigError("algo=residual needs raw observations. Leave the normalising wrappers out.")
        source, controller = self._bases
        self._bases[0] = controller or self._base_policy(source)
        if self._chosen_warmup is None:
            self._chosen_warmup = self._run.stored.get("critic_warmup_steps")

    def _critic_warmup_steps(self) -> int:
        return super()._critic_warmup_steps() if self._chosen_warmup is None else int(self._chosen_warmup)

    def _what_holds_episodes(self) -> str:
        base = self.policy.base
        has_memory = isinstance(base, Controller) and base.has_state
        return "A controller with memory" if has_memory else super()._what_holds_episodes()

    def _random_steps(self) -> int:
        return 0

    def _identifying_parts(self) -> Mapping[str, Any]:
        return {"base": self._bases[1]}

    def _make_residual_policy(self) -> ResidualPolicy:
        config = self.config
        base: Any = self._bases[0]
        spec = PolicySpec.for_env(
            self.env,
            config,
            custom_encoder=bool(self._encoders),
            tanh_mean=True,
            initial_log_std=math.log(config.exploration_noise),
        )
        if isinstance(base, Policy):
            require_fit(base, spec, self.env)
            self._base_record["base_digest"] = weights_digest(base.state_dict().values())
        policy = ResidualPolicy(spec, *self._encoders, base=base, max_correction=config.max_correction)
        return policy.to(self.device)

    def _base_policy(self, source: Any) -> Policy:
        """A resumed run has its base, so the file may since have been trained further or deleted."""
        run, name = self._run, self._base_record["base"]
        if run.directory and run.stored.get("base") == name and not name.startswith("<"):
            encoder = self._encoders[0] if self._encoders else None
            return load_policy(run.directory.policy_file, encoder=encoder).stateful_part
        return read_base_policy(source)
