"""Adam over one flat tensor."""

import itertools
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch._utils import _flatten_dense_tensors

from ..kernels import cuda
from ..kernels.adam import AdamStep, HostAdam, step_on_gpu


class Adam(nn.Module):
    """Adam with gradient clipping, whose whole state, the learning rate included, is tensors on the device.

    The parameters become views of one tensor, so a step is one call on a CPU and three kernels on a GPU,
    however many layers there are. torch.optim takes longer than that in Python, and a second to import. Build
    it after moving the networks to their device.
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
        self._on_host = HostAdam(len(self.flat))

    def minimize(self, loss: Tensor) -> Tensor:
        """Take one step down `loss`, and return the norm that its gradient had before clipping."""
        return self.step(self.gradient(loss))

    def forget(self) -> None:
        """Start again, as for new weights."""
        for state in (self.count, self.momentum, self.second_moment):
            state.zero_()

    def gradient(self, loss: Tensor | Sequence[Tensor], of_outputs: Sequence[Tensor] | None = None) -> Tensor:
        """As one vector. In place of the loss, some outputs may be given with its gradients there."""
        gradients = torch.autograd.grad(loss, self.trained, of_outputs, materialize_grads=True)
        flat: Tensor = _flatten_dense_tensors(gradients)
        return flat

    def offsets(self) -> dict[int, int]:
        """Where each parameter starts in a flat gradient, by its id."""
        starts = itertools.accumulate((each.numel() for each in self.trained), initial=0)
        return dict(zip(map(id, self.trained), starts, strict=False))

    def step(self, gradient: Tensor) -> Tensor:
        """As `minimize`, from a flat gradient, which is overwritten."""
        if gradient.shape != self.flat.shape or gradient.dtype != self.flat.dtype:
            raise ValueError(f"The gradient must be {self.flat.dtype} of shape {tuple(self.flat.shape)}.")
        state = self._buffers
        moments = state["momentum"], state["second_moment"], state["count"], state["lr"]
        step = AdamStep(
            self.flat, gradient.contiguous(), *moments, *self.betas, self.eps, self.max_grad_norm or 0.0
        )
        # The kernels check no type, and `float` or `to` on a module that holds this one converts the state.
        suits_kernels = (
            gradient.dtype is step.momentum.dtype is step.lr.dtype is torch.float32
            and step.count.dtype is torch.float64
        )
        if suits_kernels and gradient.is_cpu:
            return self._on_host(step)
        norm = torch.linalg.vector_norm(gradient)
        if suits_kernels and cuda.can_launch(gradient.device):
            step_on_gpu(step, norm)
        else:
            self.step_with_torch(gradient, norm)
        return norm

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


def flatten_parameters(parameters: list[nn.Parameter]) -> Tensor:
    """Move the parameters into one new tensor, of which each is then a view."""
    flat = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
    for parameter, part in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
        parameter.data = part.view_as(parameter)
    return flat
