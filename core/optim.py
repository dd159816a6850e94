"""Adam over one flat tensor."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class Adam(nn.Module):
    """Adam with gradient clipping, whose whole state, the learning rate included, is tensors on the device.

    The parameters become views of one tensor, so a step is a dozen operations however many layers there
    are. torch.optim spends longer than that in Python, and over a second on imports at its first step.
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
        gradients = torch.autograd.grad(loss, self.trained, materialize_grads=True)
        return self.step(torch.cat([gradient.reshape(-1) for gradient in gradients]))

    def step(self, gradient: Tensor) -> Tensor:
        """As `minimize`, from a flat gradient, which is overwritten."""
        norm = gradient.dot(gradient).sqrt()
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
        return norm


def flatten_parameters(parameters: list[nn.Parameter]) -> Tensor:
    """Move the parameters into one new tensor, of which each is then a view."""
    flat = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
    for parameter, part in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
        parameter.data = part.view_as(parameter)
    return flat
