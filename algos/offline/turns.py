"""Whose turn it is in reset-free practice."""

import torch
from torch import Tensor, nn

_TOTALS = ("resets", "forward_attempts", "forward_successes", "backward_attempts", "backward_successes")


class Turns(nn.Module):
    """An attempt ends at its success or after `attempt_steps`, and the other direction begins."""

    is_backward: Tensor
    steps: Tensor
    counts: Tensor

    def __init__(self, num_envs: int, attempt_steps: int, *, alternate: bool) -> None:
        super().__init__()
        self.attempt_steps, self.alternate = attempt_steps, alternate
        self.register_buffer("is_backward", torch.zeros(num_envs, dtype=torch.bool))
        self.register_buffer("steps", torch.zeros(num_envs, dtype=torch.int64))
        self.register_buffer("counts", torch.zeros(len(_TOTALS), dtype=torch.int64))

    def advance(self, was_reset: Tensor, at_goal: Tensor, at_start: Tensor) -> None:
        """Call this before each action. An attempt that a reset has cut short is not counted."""
        backward, forward = self.is_backward & ~was_reset, ~self.is_backward & ~was_reset
        succeeded = (forward & at_goal) | (backward & at_start)
        is_over = (succeeded | (self.steps >= self.attempt_steps)) & ~was_reset
        events = was_reset, forward & is_over, forward & succeeded, backward & is_over, backward & succeeded
        self.counts += torch.stack(events).sum(1)
        self.is_backward.copy_((backward ^ is_over) & self.alternate)
        self.steps.masked_fill_(is_over | was_reset, 0).add_(1)

    def totals(self) -> dict[str, float]:
        return {f"practice/{name}": count for name, count in zip(_TOTALS, self.counts.tolist(), strict=True)}
