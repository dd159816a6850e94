"""A tanh that vectorises. On a CPU, torch's costs as much as the matrix product before it."""

import numpy as np
from numba.extending import register_jitable


@register_jitable(error_model="numpy", fastmath={"contract"}, forceinline=True, no_cfunc_wrapper=True)
def fast_tanh(value: np.float32) -> np.float32:
    """To within 1e-6: Lambert's continued fraction for t = tanh(x / 2), then 2t / (1 + t²)."""
    f = np.float32
    half = f(0.5) * value
    half = f(4.5) if half > f(4.5) else half
    half = f(-4.5) if half < f(-4.5) else half
    square = half * half
    above = half * (f(135135) + square * (f(17325) + square * (f(378) + square)))
    below = f(135135) + square * (f(62370) + square * (f(3150) + square * f(28)))
    return f(2) * above * below / (above * above + below * below)
