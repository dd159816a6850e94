"""Action distributions, and the last layers that produce them.

Actions have shape (batch, size); log-probabilities and entropies have shape (batch,). Unlike torch's own
distributions these take a generator and never read a value back from the device. A head is its linear
`layer` followed by `distribution`.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..kernels import squashed
from .networks import orthogonal_linear

LOG_STD_RANGE = (-20.0, 2.0)
_LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)
_MOST_FOR_KERNEL = 16384  # moments; for more, torch's vectorised functions make up for their many calls
_IMPOSSIBLE = -1e9  # finite, so that its probability of 0 times its logarithm is 0, not NaN


class Gaussian:
    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        noise = torch.randn(self.mean.shape, generator=generator, device=self.mean.device)
        return torch.addcmul(self.mean, self.log_std.exp(), noise)

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, action: Tensor) -> Tensor:
        distance = ((action - self.mean) / self.log_std.exp()).square().sum(-1)
        return -0.5 * distance - (self.log_std + _LOG_SQRT_TWO_PI).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + _LOG_SQRT_TWO_PI)).sum(-1).expand(self.mean.shape[0])


class SquashedGaussian:
    """tanh of a Gaussian, so that actions lie within (-1, 1)."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        return Gaussian(self.mean, self.log_std).sample(generator).tanh()

    def mode(self) -> Tensor:
        return self.mean.tanh()

    def sample_with_log_prob(self, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """Both are differentiable in the parameters, as the actor's loss needs."""
        return self.with_noise(torch.randn(self.mean.shape, generator=generator, device=self.mean.device))

    def with_noise(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The sample that this unit noise gives, and its log-probability."""
        unsquashed = torch.addcmul(self.mean, self.log_std.exp(), noise)
        return unsquashed.tanh(), squashed_log_prob(unsquashed, noise, self.log_std).sum(1)


class FusedSquashedGaussian(SquashedGaussian):
    """The same from a head's output on the CPU. A sample with its log-probability is one autograd node."""

    def __init__(self, moments: Tensor) -> None:
        self.moments, self.size = moments, moments.shape[1] // 2

    @property
    def mean(self) -> Tensor:  # type: ignore[override]
        return self.moments[:, : self.size]

    @property
    def log_std(self) -> Tensor:  # type: ignore[override]
        return nn.functional.hardtanh(self.moments[:, self.size :], *LOG_STD_RANGE)

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        return self.sample_with_log_prob(generator)[0]

    def sample_with_log_prob(self, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        return self.with_noise(torch.randn(self.moments.shape[0], self.size, generator=generator))

    def with_noise(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        fits = noise.shape == (self.moments.shape[0], self.size) and not noise.requires_grad
        if not fits or self.moments.numel() > _MOST_FOR_KERNEL:
            return super().with_noise(noise)
        sample = _SquashedSample.apply if torch.is_grad_enabled() else _sample_with_kernel
        action, log_prob = sample(self.moments, noise)
        return action, log_prob


class _SquashedSample(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, moments: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        action, log_prob = _sample_with_kernel(moments, noise)
        ctx.save_for_backward(moments, noise, action)
        return action, log_prob

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        moments, noise, action = ctx.saved_tensors
        if torch.is_grad_enabled():  # for a loss on gradients
            outputs = SquashedGaussian.with_noise(FusedSquashedGaussian(moments), noise)
            return torch.autograd.grad(outputs, moments, gradients, create_graph=True)[0], None
        arrays = (each.numpy() for each in (action, *gradients))
        return torch.from_numpy(
            squashed.gradient(moments.numpy(), noise.numpy(), *LOG_STD_RANGE, *arrays)
        ), None


def _sample_with_kernel(moments: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    action, log_prob = squashed.sample(moments.numpy(), noise.numpy(), *LOG_STD_RANGE)
    return torch.from_numpy(action), torch.from_numpy(log_prob)


def squashed_log_prob(unsquashed: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    """The log-density of tanh(unsquashed) in each dimension, given the unit noise that it was drawn with."""
    # -log(1 - tanh² u) = 4 correction - log 4, which stays exact where tanh u rounds to 1.
    correction = nn.functional.softplus(unsquashed, beta=2).sub(unsquashed, alpha=0.5)
    of_noise = noise.square().mul_(-0.5).sub_(_LOG_SQRT_TWO_PI + math.log(4))
    return of_noise.add(correction, alpha=4).sub(log_std)


class Categorical:
    """Independent choices, from logits of shape (parts, choices, batch).

    The batch comes last because a CPU reduces over a short last axis ten times more slowly.
    """

    def __init__(self, logits: Tensor) -> None:
        self.log_probs = logits.log_softmax(1)

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        cumulative = self.log_probs.exp().cumsum(1)
        total = cumulative[:, -1:]
        threshold = total * torch.rand(total.shape, generator=generator, device=total.device)
        return (cumulative <= threshold).sum(1).T

    def mode(self) -> Tensor:
        return self.log_probs.argmax(1).T

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_probs.gather(1, action.T.unsqueeze(1)).sum((0, 1))

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum((0, 1))


class GaussianHead(nn.Module):
    """A mean for each state, and one learned standard deviation for all states."""

    def __init__(self, width: int, size: int, initial_log_std: float = 0.0, tanh_mean: bool = False) -> None:
        super().__init__()
        self.tanh_mean = tanh_mean
        self.mean = orthogonal_linear(width, size, gain=0.01)
        self.log_std = nn.Parameter(torch.full((size,), initial_log_std))

    @property
    def layer(self) -> nn.Linear:
        return self.mean

    def forward(self, hidden: Tensor) -> Gaussian:
        return self.distribution(self.mean(hidden))

    def distribution(self, mean: Tensor, mask: None = None) -> Gaussian:
        return Gaussian(mean.tanh() if self.tanh_mean else mean, self.log_std)


class SquashedGaussianHead(nn.Module):
    """A mean and a standard deviation for each state."""

    def __init__(self, width: int, size: int, mean_limit: float | None = None) -> None:
        super().__init__()
        self.mean_limit = mean_limit
        self.moments = orthogonal_linear(width, 2 * size, gain=0.01)

    @property
    def layer(self) -> nn.Linear:
        return self.moments

    def forward(self, hidden: Tensor) -> SquashedGaussian:
        return self._with_torch(self.moments(hidden))

    def distribution(self, moments: Tensor, mask: None = None) -> SquashedGaussian:
        if moments.is_cpu and moments.dtype is torch.float32 and self.mean_limit is None:
            return FusedSquashedGaussian(moments)
        return self._with_torch(moments)

    def _with_torch(self, moments: Tensor) -> SquashedGaussian:
        """A policy acts with this, which an export can trace."""
        mean, log_std = moments.chunk(2, 1)
        if self.mean_limit is not None:
            mean = mean.clamp(-self.mean_limit, self.mean_limit)
        return SquashedGaussian(mean, nn.functional.hardtanh(log_std, *LOG_STD_RANGE))


class CategoricalHead(nn.Module):
    """Logits for each part of a discrete action. Parts with fewer choices are padded with impossible ones."""

    padding: Tensor
    mask_columns: Tensor

    def __init__(self, width: int, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.parts, self.choices = len(sizes), max(sizes)
        self.logits = orthogonal_linear(width, self.parts * self.choices, gain=0.01)
        unused = torch.arange(self.choices) >= torch.tensor(sizes).unsqueeze(1)
        self.register_buffer("padding", unused.flatten() * _IMPOSSIBLE, persistent=False)
        self.register_buffer("mask_columns", (~unused).flatten().cumsum(0) - 1, persistent=False)

    @property
    def layer(self) -> nn.Linear:
        return self.logits

    def forward(self, hidden: Tensor, mask: Tensor | None = None) -> Categorical:
        """`mask`, bool of shape (batch, sum of sizes), marks the legal choices."""
        logits = torch.addmm((self.logits.bias + self.padding).unsqueeze(1), self.logits.weight, hidden.T)
        return self._masked(logits, mask)

    def distribution(self, logits: Tensor, mask: Tensor | None = None) -> Categorical:
        return self._masked((logits + self.padding).T, mask)

    def _masked(self, logits: Tensor, mask: Tensor | None) -> Categorical:
        if mask is not None:
            logits = logits.masked_fill(~mask.T[self.mask_columns], _IMPOSSIBLE)
        return Categorical(logits.reshape(self.parts, self.choices, -1))
