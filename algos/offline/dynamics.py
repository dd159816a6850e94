"""An ensemble of probabilistic models of a task's steps, fitted to a dataset."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...core.nn.optim import Adam

MEMBERS, KEPT_MEMBERS = 7, 5
_BATCH, _LR = 256, 1e-3
_PATIENCE, _LEAST_GAIN = 5, 0.01
_MOST_HELD_OUT, _UPDATES_IN_AN_EPOCH = 1000, 500


class Steps(NamedTuple):
    """States as flat vectors, and actions within [-1, 1]."""

    state: Tensor
    action: Tensor
    reward: Tensor
    next_state: Tensor
    terminated: Tensor

    def select(self, rows: Tensor) -> "Steps":
        return Steps(*(each[rows] for each in self))


class Prediction(NamedTuple):
    """Gaussians over the standardised change of state and the reward, shape (members, batch, size)."""

    mean: Tensor
    log_variance: Tensor
    termination_logit: Tensor


class GaussianEnsemble(nn.Module):
    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        pairs = list(itertools.pairwise([inputs, *hidden, 2 * outputs + 1]))
        self.weights = nn.ParameterList(torch.randn(MEMBERS, i, o) / math.sqrt(2 * i) for i, o in pairs)
        self.biases = nn.ParameterList(torch.zeros(MEMBERS, 1, o) for _, o in pairs)
        self.lowest, self.highest = (nn.Parameter(torch.full((outputs,), each)) for each in (-10.0, 0.5))

    def forward(self, inputs: Tensor) -> Prediction:
        """`inputs` has shape (batch, size), or a batch for each member."""
        units = inputs.expand(MEMBERS, -1, -1)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            units = torch.baddbmm(bias, nn.functional.silu(units) if depth else units, weight)
        mean, log_variance, logit = units.split(len(self.lowest), 2)
        log_variance = self.highest - nn.functional.softplus(self.highest - log_variance)
        return Prediction(
            mean, self.lowest + nn.functional.softplus(log_variance - self.lowest), logit[..., 0]
        )


def likelihood_loss(prediction: Prediction, target: Tensor, terminated: Tensor) -> Tensor:
    """Twice the Gaussian's negative log-likelihood less a constant, and the termination's cross-entropy."""
    mean, log_variance, logit = prediction
    gaussian = ((mean - target).square() * (-log_variance).exp() + log_variance).mean()
    return gaussian + nn.functional.binary_cross_entropy_with_logits(logit, terminated.float())


class Dynamics(nn.Module):
    """Seven models of `steps`, of which the five best are used. Call `fit_epoch` until `is_fitted`."""

    best_weights: Tensor
    best_errors: Tensor
    stale_epochs: Tensor
    epochs: Tensor

    def __init__(
        self, steps: Steps, hidden: Sequence[int], most_epochs: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        self._generator, self._most_epochs = generator, most_epochs
        device = steps.state.device
        order = torch.randperm(len(steps.reward), generator=generator, device=device)
        count = max(1, min(_MOST_HELD_OUT, len(order) // 5))
        self.held_out, self._trained_on = steps.select(order[:count]), steps.select(order[count:])
        self._state_std, self._state_mean = _std_and_mean(steps.state)
        self._target_std, self._target_mean = _std_and_mean(_changes(steps))
        self._state_range, self._reward_range = steps.state.aminmax(dim=0), steps.reward.aminmax()
        self._can_terminate = bool(steps.terminated.any())
        inputs = steps.state.shape[1] + steps.action.shape[1]
        self.network = GaussianEnsemble(inputs, hidden, len(self._target_std)).to(device)
        self.optimizer = Adam(self.network.parameters(), _LR, max_grad_norm=10.0)
        self.register_buffer("best_weights", self.optimizer.flat.clone())
        self.register_buffer("best_errors", torch.full((MEMBERS,), 1e9, device=device))
        self.register_buffer("stale_epochs", torch.tensor(0))
        self.register_buffer("epochs", torch.tensor(0))

    @property
    def is_fitted(self) -> bool:
        return bool(self.stale_epochs >= _PATIENCE or self.epochs >= self._most_epochs)

    def inputs(self, state: Tensor, action: Tensor) -> Tensor:
        return torch.cat([(state - self._state_mean) / self._state_std, action], -1)

    def targets(self, steps: Steps) -> Tensor:
        return (_changes(steps) - self._target_mean) / self._target_std

    def draw(self, *shape: int) -> Steps:
        size, device = len(self._trained_on.reward), self.best_errors.device
        return self._trained_on.select(torch.randint(size, shape, generator=self._generator, device=device))

    def fit_epoch(self) -> dict[str, float]:
        network = self.network
        for _ in range(_UPDATES_IN_AN_EPOCH):
            steps = self.draw(MEMBERS, _BATCH)
            prediction = network(self.inputs(steps.state, steps.action))
            loss = likelihood_loss(prediction, self.targets(steps), steps.terminated)
            self.optimizer.minimize(loss + 0.01 * (network.highest - network.lowest).mean())
        self.epochs += 1
        self._keep_the_best()
        return {"model/held_out_error": self.best_errors.mean().item(), "model/epochs": int(self.epochs)}

    def predict(self, state: Tensor, action: Tensor) -> Prediction:
        """That of the five best members."""
        kept = self.best_errors.topk(KEPT_MEMBERS, largest=False).indices
        return Prediction(*(each[kept] for each in self.network(self.inputs(state, action))))

    def uncertainty(self, prediction: Prediction) -> Tensor:
        """The largest member's root mean variance, in units of the data's standard deviations."""
        return prediction.log_variance.exp().mean(2).amax(0).sqrt()

    def steps_from(self, state: Tensor, action: Tensor, target: Tensor, termination_logit: Tensor) -> Steps:
        """What a sample of the standardised `target` stands for, within the ranges that the data has."""
        change = target * self._target_std + self._target_mean
        return Steps(
            state,
            action,
            change[:, -1].clamp(*self._reward_range),
            (state + change[:, :-1]).clamp(*self._state_range),
            (termination_logit > 0) & self._can_terminate,
        )

    @torch.no_grad()
    def _keep_the_best(self) -> None:
        """Each member keeps the weights of its own best epoch, and gets them back at the end."""
        prediction = self.network(self.inputs(self.held_out.state, self.held_out.action))
        errors = (prediction.mean - self.targets(self.held_out)).square().mean((1, 2))
        is_better = errors < (1 - _LEAST_GAIN) * self.best_errors
        self.best_errors[is_better] = errors[is_better]
        self.stale_epochs.add_(1).mul_(not is_better.any())
        parameters = self.optimizer.trained
        for weights, best in zip(
            parameters, self.best_weights.split([each.numel() for each in parameters]), strict=True
        ):
            members = is_better if weights.ndim == 3 else slice(None)
            best.view_as(weights)[members] = weights[members]
        if self.is_fitted:
            self.optimizer.flat.copy_(self.best_weights)


def _changes(steps: Steps) -> Tensor:
    return torch.cat([steps.next_state - steps.state, steps.reward.unsqueeze(-1)], -1)


def _std_and_mean(values: Tensor) -> tuple[Tensor, Tensor]:
    std, mean = torch.std_mean(values, 0, correction=0)
    return std.clamp(min=1e-12), mean
