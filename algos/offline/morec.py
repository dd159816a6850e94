"""MOREC: MOPO with long rollouts, whose steps a discriminator chooses among the models' samples."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ...core.nn.networks import orthogonal_linear
from ...core.nn.optim import Adam
from ...core.settings import Fraction, PositiveInt
from ..off_policy.sources import Source
from .agent import OfflineAgent
from .dynamics import KEPT_MEMBERS, MEMBERS, Dynamics, Prediction, Steps
from .mopo import ModelBased, MOPOConfig

_COPIES, _WIDTH, _BATCH = 8, 64, 32
_GRADIENT_PENALTY, _SAMPLES_OF_A_MEMBER = 0.1, 2


@dataclass(frozen=True, kw_only=True)
class MORECConfig(MOPOConfig):
    cutoff: Fraction = 0.01
    """A rollout ends at a step that looks less real than all but this share of the held-out steps."""
    discriminator_updates: PositiveInt = 250
    """Updates between the eight copies of the discriminator that are kept."""
    horizon: PositiveInt = 50


class Discriminators(nn.Module):
    """Copies of one network that tells logged steps from those of a model which learns to fool it.

    The paper's training of them was never released, so this is a reconstruction.
    """

    copies_made: Tensor

    def __init__(self, dynamics: Dynamics, generator: torch.Generator) -> None:
        super().__init__()
        self._parts = dynamics, generator  # in a tuple, since the agent saves them
        size = self._logged(dynamics.held_out).shape[1]
        layers = (
            orthogonal_linear(size, _WIDTH),
            orthogonal_linear(_WIDTH, _WIDTH),
            orthogonal_linear(_WIDTH, 1, 1),
        )
        self.network = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2]).to(
            generator.device
        )
        self.copies = nn.ModuleList(copy.deepcopy(self.network).requires_grad_(False) for _ in range(_COPIES))
        self.forger = copy.deepcopy(dynamics.network)
        self.optimizer, self.forger_optimizer = (
            Adam(self.network.parameters(), 1e-3),
            Adam(self.forger.parameters(), 1e-5),
        )
        self.register_buffer("copies_made", torch.tensor(0))

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """The mean probability of being logged. It orders steps as the paper's -log(1 - D) does."""
        steps = torch.cat([inputs, targets], -1)
        return torch.stack([each(steps)[..., 0].sigmoid() for each in self.copies]).mean(0)

    def fit_copy(self, updates: int) -> dict[str, float]:
        dynamics, generator = self._parts
        if not self.copies_made:
            self.forger.load_state_dict(dynamics.network.state_dict())
        for _ in range(updates):
            steps = dynamics.draw(MEMBERS, _BATCH)
            inputs = dynamics.inputs(steps.state, steps.action)
            mean, log_variance, _ = self.forger(inputs)
            noise = torch.randn(mean.shape, generator=generator, device=mean.device)
            forged = torch.cat([inputs, mean + (log_variance / 2).exp() * noise], -1)
            self.forger_optimizer.minimize(nn.functional.softplus(-self.network(forged)).mean())
            loss = self._loss(self._logged(steps), forged.detach())
            self.optimizer.minimize(loss)
        self.copies[int(self.copies_made)].load_state_dict(self.network.state_dict())
        self.copies_made += 1
        return {"model/discriminator_loss": loss.item()}

    def _logged(self, steps: Steps) -> Tensor:
        dynamics, _ = self._parts
        return torch.cat([dynamics.inputs(steps.state, steps.action), dynamics.targets(steps)], -1)

    def _loss(self, logged: Tensor, forged: Tensor) -> Tensor:
        logits = self.network(logged.requires_grad_())
        (gradient,) = torch.autograd.grad(logits.sum(), logged, create_graph=True)
        logistic = (
            nn.functional.softplus(-logits).mean() + nn.functional.softplus(self.network(forged)).mean()
        )
        return logistic + _GRADIENT_PENALTY * gradient.square().mean()


class MOREC(ModelBased, OfflineAgent):
    """MOREC (Luo et al., 2024): MOPO whose steps are filtered by a learned reward for dynamics."""

    name = "morec"
    Config = MORECConfig
    config: MORECConfig

    def build_source(self) -> Source:
        source = super().build_source()
        self.discriminators = Discriminators(self.dynamics, self.generator)
        self.least_score = torch.zeros((), device=self.device)
        return source

    def fit_models(self) -> Mapping[str, float] | None:
        if not self.dynamics.is_fitted or self.discriminators.copies_made == _COPIES:
            return super().fit_models()
        metrics = self.discriminators.fit_copy(self.config.discriminator_updates)
        steps = self.dynamics.held_out
        scores = self.discriminators(
            self.dynamics.inputs(steps.state, steps.action), self.dynamics.targets(steps)
        )
        self.least_score.copy_(scores.quantile(self.config.cutoff))
        return metrics

    def model_step(self, state: Tensor, action: Tensor, prediction: Prediction) -> tuple[Steps, Tensor]:
        """The most real-looking of two samples from each member."""
        mean, log_variance, logits = (each.repeat_interleave(_SAMPLES_OF_A_MEMBER, 0) for each in prediction)
        noise = torch.randn(mean.shape, generator=self.generator, device=self.device)
        candidates = mean + (log_variance / 2).exp() * noise
        inputs = self.dynamics.inputs(state, action).expand(KEPT_MEMBERS * _SAMPLES_OF_A_MEMBER, -1, -1)
        score, best = self.discriminators(inputs, candidates).max(0)
        rows = torch.arange(len(state), device=self.device)
        steps = self.dynamics.steps_from(state, action, candidates[best, rows], logits[best, rows])
        return steps, score >= self.least_score
