"""A step of Adam in one pass over memory, on the CPU and on a GPU.

`Adam.step_with_torch` is its plain form.
"""

import functools
import math
import struct
from typing import Any, NamedTuple

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from . import cuda
from .pointers import address_of, doubles, floats, record_reader
from .program import Program, Stage, even_parts

_BLOCK, _MOST_BLOCKS = 32768, 8  # a block of parameters is worth a thread
_SUMS_APART = 8  # a cache line


class AdamStep(NamedTuple):
    weights: Any
    gradient: Any
    momentum: Any
    second_moment: Any
    count: Any
    lr: Any
    first_beta: float
    second_beta: float
    eps: float
    max_norm: float
    """0 for none."""
    norm: Any = None


_TENSORS = 6
_RECORD = np.dtype(
    [(name, np.int64 if i < _TENSORS else np.float64) for i, name in enumerate(AdamStep._fields)]
)
_step_at = record_reader(_RECORD)


@register_jitable(forceinline=True)
def _constants(step: Any, count: float, lr: float, norm: float) -> tuple[Any, ...]:
    f, correction = np.float32, math.sqrt(1 - step.second_beta**count)
    shrink = step.max_norm / (norm + 1e-6) if step.max_norm and norm + 1e-6 > step.max_norm else 1.0
    size = lr * correction / (1 - step.first_beta**count)
    return f(shrink), f(1 - step.first_beta), f(1 - step.second_beta), f(size), f(step.eps * correction)


@register_jitable(forceinline=True, error_model="numpy")
def _move(i: int, weights: Any, gradient: Any, means: Any, squares: Any, constants: tuple[Any, ...]) -> None:
    f, (shrink, first_share, second_share, size, floor) = np.float32, constants
    value = gradient[i] * shrink
    mean = means[i] + first_share * (value - means[i])
    square = squares[i] + second_share * (value * value - squares[i])
    # A dead unit's moments would decay into subnormal numbers, which some CPUs are very slow at.
    mean = f(0) if abs(mean) < f(1e-30) else mean
    square = f(0) if square < f(1e-30) else square
    means[i], squares[i] = mean, square
    weights[i] -= size * mean / (math.sqrt(square) + floor)


@register_jitable
def move_one(index: int, step: AdamStep) -> None:
    constants = _constants(step, step.count[0], step.lr[0], step.norm[0])
    _move(index, step.weights, step.gradient, step.momentum, step.second_moment, constants)


def step_on_gpu(step: AdamStep, norm: Tensor) -> None:
    step.count.add_(1)
    step = step._replace(count=step.count.view(1), lr=step.lr.view(1), norm=norm.view(1))
    cuda.for_each(move_one, len(step.weights), step)


def _sum_squares(start: int, stop: int, address: int, total: int) -> None:
    step, squares = _step_at(address), np.float32(0)
    for i in range(start, stop):
        squares += floats(step.gradient)[i] * floats(step.gradient)[i]
    doubles(total)[0] = squares
    if start == 0:
        doubles(step.count)[0] += 1


def _move_block(start: int, stop: int, address: int, sums: int, blocks: int) -> None:
    step, squares = _step_at(address), 0.0
    for block in range(blocks):
        squares += doubles(sums)[block * _SUMS_APART]
    if start == 0:
        step.norm = math.sqrt(squares)
    constants = _constants(step, doubles(step.count)[0], floats(step.lr)[0], math.sqrt(squares))
    arrays = floats(step.weights), floats(step.gradient), floats(step.momentum), floats(step.second_moment)
    for i in range(start, stop):
        _move(i, arrays[0], arrays[1], arrays[2], arrays[3], constants)


_SUM_SQUARES, _MOVE_BLOCK = Stage(_sum_squares, fastmath={"reassoc", "contract"}), Stage(_move_block)
_FORMAT = struct.Struct(f"{_TENSORS}q4d")


class HostAdam:
    """The blocks depend only on `size`, so the norm does not depend on the number of threads."""

    def __init__(self, size: int) -> None:
        self._size, self._record, self._sums = (
            size,
            np.zeros(1, _RECORD),
            np.zeros((_MOST_BLOCKS, _SUMS_APART)),
        )
        self._norm = self._record["norm"]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._size,)

    def __call__(self, step: Any) -> Tensor:
        """Returns the gradient's norm."""
        _FORMAT.pack_into(self._record.data, 0, *map(Tensor.data_ptr, step[:_TENSORS]), *step[_TENSORS:-1])
        self._program()
        return torch.scalar_tensor(self._norm.item())

    @functools.cached_property
    def _program(self) -> Program:
        blocks = list(even_parts(0, self._size, max(1, min(self._size // _BLOCK, _MOST_BLOCKS))))
        step = address_of(self._record)
        move = _MOVE_BLOCK.bind(step, address_of(self._sums), len(blocks))
        sums = [
            [(_SUM_SQUARES.bind(step, address_of(own)), *block)]
            for own, block in zip(self._sums, blocks, strict=False)
        ]
        return Program(sums, [[(move, *block)] for block in blocks])
