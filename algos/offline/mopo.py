"""MOPO: SAC on short rollouts of a learned model, with rewards lowered where the model is unsure."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ...core.errors import ConfigError
from ...core.settings import Fraction, NonNegative, PositiveInt, Widths
from ...core.tree import Tree, tree_from_items, tree_get
from ..off_policy.sources import Mixture, Source, StepPool
from ..off_policy.temperature import TemperatureSettings
from ..sac import SoftActorCritic
from ..training.iteration_metrics import require_finite
from ..training.learner import Iteration
from .agent import OfflineAgent
from .dynamics import KEPT_MEMBERS, Dynamics, Prediction, Steps
from .settings import ActorCriticConfig

if TYPE_CHECKING:
    Base = OfflineAgent
else:
    Base = object

logger = logging.getLogger("scoutrl")
_ROLLOUTS_AT_ONCE = 4096


@dataclass(frozen=True, kw_only=True)
class MOPOConfig(TemperatureSettings, ActorCriticConfig):
    penalty: NonNegative = 1.0
    """The paper's λ: the reward lost for each unit of the model's uncertainty, both in the data's scale."""
    horizon: PositiveInt = 5
    """The most steps in a rollout of the model, which starts from a logged state."""
    rollout_every: PositiveInt = 1000
    """Updates between rounds of rollouts."""
    model_steps: PositiveInt = 50_000
    """A round starts as many rollouts as could make this many steps."""
    buffer_size: PositiveInt = 250_000
    """The model's steps that are kept."""
    offline_share: Fraction = 0.05
    """The share of each batch that comes from the dataset."""
    model_hidden: Widths = (200, 200, 200, 200)
    """The hidden layers of each of the seven models."""
    model_epochs: PositiveInt = 50
    """The most rounds of 500 updates that fit them. Five without a gain on held-out steps end it sooner."""
    critics: PositiveInt = 2
    """The size of the ensemble. Above 2, targets take the lower of a random pair, and the actor the mean."""
    entropy_backup: bool = True
    """Whether targets include the entropy bonus. It can drown a sparse reward."""


class ModelBased(SoftActorCritic, Base):
    """The models and the rollouts of `MOPO` and `MOREC`. It must precede `OfflineAgent` among the bases."""

    config: MOPOConfig

    def build_networks(self) -> None:
        self.require_actions(discrete=False, instead="iql or cql")
        super().build_networks()
        if self.policy.spec.encoder == "custom" or any(
            leaf.kind != "vector" for leaf in self.policy.spec.leaves
        ):
            raise ConfigError(
                f"{self.name} models observations that are real numbers, without an encoder of your own, and "
                f"these are {self.env.observation_space}. Use iql or cql."
            )

    def build_source(self) -> Source:
        config, logged = self.config, self.logged
        sample = logged.at(logged.trained_rows())
        if len(sample.reward) < 2:
            raise ConfigError(f"{self.name} needs at least 2 transitions to fit its model.")
        state, next_state = self._flat(sample.obs), self._flat(sample.next_obs)
        terminated = logged.dataset.terminated[sample.index]
        steps = Steps(state, self.policy.to_env.invert(sample.action), sample.reward, next_state, terminated)
        self.dynamics = Dynamics(steps, config.model_hidden, config.model_epochs, self.generator)
        self.imagined = StepPool(config.buffer_size, self._stored(self.dynamics.held_out), self.generator)
        self.next_rollout = torch.tensor(0)
        return Mixture(logged, self.imagined, config.offline_share)

    def advance(self, progress: float) -> Iteration:
        """The models are fitted first, in iterations that count no steps."""
        metrics = self.fit_models()
        if metrics is None:
            return super().advance(progress)
        figures = ", ".join(f"{name.removeprefix('model/')} {value:.3g}" for name, value in metrics.items())
        logger.info(f"Fitting the models: {figures}.")
        return Iteration(require_finite(metrics), 0)

    def fit_models(self) -> Mapping[str, float] | None:
        """Some more training of the models, or None if they have had it all."""
        return None if self.dynamics.is_fitted else self.dynamics.fit_epoch()

    def iterate(self, progress: float) -> Mapping[str, Tensor | float]:
        metrics = {"model/held_out_error": self.dynamics.best_errors.mean().item()}
        if self.steps >= self.next_rollout:
            self.next_rollout += self.config.rollout_every
            count = max(1, self.config.model_steps // self.config.horizon)
            for start in range(0, count, _ROLLOUTS_AT_ONCE):
                metrics |= self.roll_out(min(_ROLLOUTS_AT_ONCE, count - start))
        return {**super().iterate(progress), **metrics}

    @torch.no_grad()
    def roll_out(self, count: int) -> dict[str, float]:
        """Play the policy in the model from `count` logged states, and keep the steps."""
        config, state = self.config, self.dynamics.draw(count).state
        unit = self.reward_scale.size * config.reward_scale  # the size of the logged rewards
        uncertainties = []
        for _ in range(config.horizon):
            action = self.explore(self.policy.preprocessor(self._observation(state)), None)
            prediction = self.dynamics.predict(state, action)
            steps, is_credible = self.model_step(state, action, prediction)
            uncertainties.append(uncertainty := self.dynamics.uncertainty(prediction))
            penalized = steps._replace(reward=steps.reward - config.penalty * unit * uncertainty)
            self.imagined.add(self._stored(penalized))
            if not len(state := steps.next_state[is_credible & ~steps.terminated]):
                break
        uncertainty = torch.cat(uncertainties)
        return {
            "model/uncertainty": uncertainty.mean().item(),
            "model/rollout_length": len(uncertainty) / count,
        }

    def model_step(self, state: Tensor, action: Tensor, prediction: Prediction) -> tuple[Steps, Tensor]:
        """A sample from a random member for each row, and whether a rollout may go on from it."""
        rows = torch.arange(len(state), device=self.device)
        member = torch.randint(KEPT_MEMBERS, rows.shape, generator=self.generator, device=self.device)
        mean, log_variance, logit = (each[member, rows] for each in prediction)
        noise = torch.randn(mean.shape, generator=self.generator, device=self.device)
        steps = self.dynamics.steps_from(state, action, mean + (log_variance / 2).exp() * noise, logit)
        return steps, torch.ones_like(steps.terminated)

    def _flat(self, obs: Tree) -> Tensor:
        leaves = self.policy.spec.leaves
        return torch.cat([tree_get(obs, leaf.path).reshape(-1, leaf.size).float() for leaf in leaves], 1)

    def _observation(self, state: Tensor) -> Tree:
        leaves = self.policy.spec.leaves
        parts = state.split([leaf.size for leaf in leaves], 1)
        return tree_from_items(
            (leaf.path, part.reshape(-1, *leaf.shape)) for leaf, part in zip(leaves, parts, strict=True)
        )

    def _stored(self, steps: Steps) -> dict[str, Tree]:
        return {
            "obs": self._observation(steps.state),
            "action": self.policy.to_env(steps.action),
            "reward": steps.reward,
            "next_obs": self._observation(steps.next_state),
            "discount": self.config.gamma * ~steps.terminated,
        }


class MOPO(ModelBased, OfflineAgent):
    """MOPO (Yu et al., 2020), for real-valued observations and bounded Box actions."""

    name = "mopo"
    Config = MOPOConfig
