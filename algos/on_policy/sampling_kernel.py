"""Drawing an action from a row of the policy's outputs, for the CPU and for CUDA.

`sample`, `log_prob` and `ActionScaler` in torch are the plain form.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from .fused_kernel import LOG_SQRT_TWO_PI, softmax


class Draw(NamedTuple):
    """The first six have a row for each action."""

    outputs: Any
    """Logits are overwritten."""
    noise: Any
    """Uniform for choices, and else normal."""
    mask: Any
    action: Any
    log_prob: Any
    for_env: Any
    head: Any
    """As in `PolicyLoss`."""
    bounds: Any
    """The offset, scale, lowest and highest value of each action; for choices, only the first choice."""


@register_jitable(forceinline=True, error_model="numpy")
def draw_categorical(row: int, draw: Draw) -> None:
    probabilities, sizes = draw.outputs, draw.head
    choices, log_prob, legal = probabilities.shape[1] // len(sizes), np.float32(0), 0
    for part in range(len(sizes)):
        first = part * choices
        softmax(probabilities, probabilities, row, first, sizes[part], draw.mask, row, legal)
        chosen, below = 0, np.float32(0)
        for choice in range(sizes[part]):
            # Whatever the rounding, that is a possible choice.
            chosen = (
                choice
                if below <= draw.noise[row, part] and probabilities[row, first + choice] > 0
                else chosen
            )
            below += probabilities[row, first + choice]
        draw.action[row, part] = chosen
        draw.for_env[row, part] = chosen + draw.bounds[0, part]
        log_prob += math.log(probabilities[row, first + chosen])
        legal += sizes[part]
    draw.log_prob[row] = log_prob


@register_jitable(forceinline=True, error_model="numpy")
def draw_gaussian(row: int, draw: Draw) -> None:
    log_std, bounds, log_prob = draw.head, draw.bounds, np.float32(0)
    for axis in range(len(log_std)):
        mean, std = draw.outputs[row, axis], math.exp(log_std[axis])
        draw.action[row, axis] = action = mean + std * draw.noise[row, axis]
        noise = (action - mean) / std  # as learning will compute it, from the rounded action
        log_prob -= np.float32(0.5) * noise * noise + log_std[axis] + LOG_SQRT_TWO_PI
        scaled = bounds[0, axis] + bounds[1, axis] * action
        scaled = bounds[2, axis] if scaled < bounds[2, axis] else scaled
        draw.for_env[row, axis] = bounds[3, axis] if scaled > bounds[3, axis] else scaled
    draw.log_prob[row] = log_prob
