"""A reparameterised sample of a squashed Gaussian and its gradient, each as one call instead of a dozen.

`moments` has shape (batch, 2 × size): the means, and then the log standard deviations before their clipping.
"""

import math

import numpy as np

from .jit import cpu_kernel

_CONSTANT = 0.5 * math.log(2 * math.pi) + math.log(4)


@cpu_kernel
def sample(
    moments: np.ndarray, noise: np.ndarray, lowest: float, highest: float
) -> tuple[np.ndarray, np.ndarray]:
    """tanh(mean + std × noise), shape (batch, size), and its log-probability, shape (batch,)."""
    rows, size = noise.shape
    action, log_prob = np.empty((rows, size), np.float32), np.empty(rows, np.float32)
    f = np.float32
    for row in range(rows):
        total = 0.0
        for column in range(size):
            log_std = np.minimum(np.maximum(moments[row, size + column], f(lowest)), f(highest))
            unsquashed = moments[row, column] + math.exp(log_std) * noise[row, column]
            # With e = exp(-2|u|), 1 - tanh² u = 4e / (1 + e)², which stays exact where tanh u rounds to 1.
            exponent = f(-2) * abs(unsquashed)
            e = math.exp(exponent)
            action[row, column] = math.copysign((f(1) - e) / (f(1) + e), unsquashed)
            total += -0.5 * noise[row, column] ** 2 - log_std - exponent + 2 * math.log(f(1) + e) - _CONSTANT
        log_prob[row] = total
    return action, log_prob


@cpu_kernel
def gradient(
    moments: np.ndarray,
    noise: np.ndarray,
    lowest: float,
    highest: float,
    action: np.ndarray,
    of_action: np.ndarray,
    of_log_prob: np.ndarray,
) -> np.ndarray:
    """The gradient of `moments`, laid out as they are."""
    rows, size = noise.shape
    of_moments = np.empty_like(moments)
    for row in range(rows):
        for column in range(size):
            tanh, log_std = action[row, column], moments[row, size + column]
            # The derivative of tanh u is 1 - tanh² u, and that of -log(1 - tanh² u) is 2 tanh u.
            of_mean = of_action[row, column] * (1 - tanh * tanh) + of_log_prob[row] * 2 * tanh
            of_log_std = of_mean * math.exp(log_std) * noise[row, column] - of_log_prob[row]
            of_moments[row, column] = of_mean
            of_moments[row, size + column] = of_log_std if lowest < log_std < highest else 0
    return of_moments
