"""Columns: large tensors that cost only as much as has been written, in memory and in a checkpoint."""

import math

import numpy as np
import torch
from torch import Tensor

from ..tree import Tree, tree_map

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
"""torch cannot index these unsigned types, so their bits travel as signed ones."""


def lazy_zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Zeros. On the CPU, a page becomes resident when it is first written: torch's own would write all."""
    if device.type != "cpu" or 0 in shape:
        return torch.zeros(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.zeros(math.prod(shape) * dtype.itemsize, np.uint8)).view(dtype).view(shape)


def take(columns: Tree, rows: Tensor) -> Tree:
    def select(column: Tensor) -> Tensor:
        if column.dtype in _SIGNED:
            return select(column.view(_SIGNED[column.dtype])).view(column.dtype)
        return column.index_select(0, rows)

    return tree_map(select, columns)


def put(column: Tensor, rows: Tensor, values: Tensor) -> None:
    if signed := _SIGNED.get(column.dtype):
        column, values = column.view(signed), values.view(signed)
    column.index_copy_(0, rows, values)


def own_storage(rows: Tensor) -> Tensor:
    """The same memory as a contiguous view, but without the rest, all of which `torch.save` would write."""
    return torch.from_dlpack(rows) if rows.numel() else rows.clone()


def restore(target: Tensor, saved: Tensor, filled: int) -> None:
    """Make `target`, of which `filled` rows are in use, hold `saved` followed by zeros."""
    target[: len(saved)] = saved
    target[len(saved) : filled].zero_()
