"""Adam over one flat tensor."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn
from torch._utils import _flatten_dense_tensors

from ..kernels.jit import cpu_kernel, kernel_threads

_BLOCK = 16384  # parameters that are worth a thread


class Adam(nn.Module):
    """Adam with gradient clipping, whose whole state, the learning rate included, is tensors on the device.

    The parameters become views of one tensor, so a step is one kernel on a CPU and a few on a GPU, however
    many layers there are. torch.optim takes longer than that in Python, and a second to import.
    Build it after moving the networks to their device.
    """

    lr: Tensor
    count: Tensor
    momentum: Tensor
    second_moment: Tensor

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        lr: float,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__()
        self.betas, self.eps, self.max_grad_norm = betas, eps, max_grad_norm
        self.trained = [parameter for parameter in parameters if parameter.requires_grad]
        self.flat = flatten_parameters(self.trained)
        self.register_buffer("lr", self.flat.new_tensor(lr))
        self.register_buffer("count", self.flat.new_zeros((), dtype=torch.float64))
        self.register_buffer("momentum", torch.zeros_like(self.flat))
        self.register_buffer("second_moment", torch.zeros_like(self.flat))

    def minimize(self, loss: Tensor) -> Tensor:
        """Take one step down `loss`, and return the norm that its gradient had before clipping."""
        return self.step(self.gradient(loss))

    def gradient(self, loss: Tensor) -> Tensor:
        gradients = torch.autograd.grad(loss, self.trained, materialize_grads=True)
        flat: Tensor = _flatten_dense_tensors(gradients)
        return flat

    def span(self, parameters: Sequence[Tensor]) -> tuple[int, int]:
        """Where neighbouring parameters start and end in a flat gradient."""
        return int(parameters[0].storage_offset()), int(parameters[-1].storage_offset()) + parameters[
            -1
        ].numel()

    def step(self, gradient: Tensor) -> Tensor:
        """As `minimize`, from a flat gradient, which is overwritten."""
        norm = gradient.dot(gradient).sqrt()
        if gradient.is_cpu:
            shrink = min(self.max_grad_norm / (norm.item() + 1e-6), 1.0) if self.max_grad_norm else 1.0
            weights, *moments = self._arrays
            kernel_threads()
            _fused_step(weights, gradient.numpy(), *moments, shrink, self.lr.item(), *self.betas, self.eps)
        else:
            self.step_with_torch(gradient, norm)
        return norm

    @functools.cached_property
    def _arrays(self) -> list[np.ndarray]:
        return [each.numpy() for each in (self.flat, self.momentum, self.second_moment, self.count)]

    def step_with_torch(self, gradient: Tensor, norm: Tensor) -> None:
        if self.max_grad_norm is not None:
            gradient *= (self.max_grad_norm / (norm + 1e-6)).clamp(max=1.0)
        first, second = self.betas
        self.count += 1
        self.momentum.lerp_(gradient, 1 - first)
        self.second_moment.lerp_(gradient.square_(), 1 - second)
        correction = (1 - second**self.count).sqrt()
        step_size = self.lr * correction / (1 - first**self.count)
        denominator = torch.sqrt(self.second_moment, out=gradient).add_(self.eps * correction)
        self.flat.addcmul_(torch.div(self.momentum, denominator, out=gradient), step_size, value=-1)


def _fused_source(
    parameters: np.ndarray,
    gradient: np.ndarray,
    momentum: np.ndarray,
    second_moment: np.ndarray,
    count: np.ndarray,
    shrink: float,
    lr: float,
    first: float,
    second: float,
    eps: float,
) -> None:
    """`step_with_torch` in one pass over memory."""
    f = np.float32
    count[()] += 1
    correction = np.sqrt(1 - second ** count[()])
    step_size, floor = f(lr * correction / (1 - first ** count[()])), f(eps * correction)
    for block in prange((len(parameters) + _BLOCK - 1) // _BLOCK):
        part = slice(block * _BLOCK, (block + 1) * _BLOCK)
        weights, gradients, means, squares = (
            parameters[part],
            gradient[part],
            momentum[part],
            second_moment[part],
        )
        for i in range(len(weights)):
            value = gradients[i] * f(shrink)
            mean = means[i] + f(1 - first) * (value - means[i])
            square = squares[i] + f(1 - second) * (value * value - squares[i])
            # A dead unit's moments would decay into subnormal numbers, which some CPUs are very slow at.
            mean = f(0) if abs(mean) < f(1e-30) else mean
            square = f(0) if square < f(1e-30) else square
            means[i], squares[i] = mean, square
            weights[i] -= step_size * mean / (np.sqrt(square) + floor)


_fused_step = cpu_kernel(_fused_source, parallel=True)


def flatten_parameters(parameters: list[nn.Parameter]) -> Tensor:
    """Move the parameters into one new tensor, of which each is then a view."""
    flat = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
    for parameter, part in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
        parameter.data = part.view_as(parameter)
    return flat
