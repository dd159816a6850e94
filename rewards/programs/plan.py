"""Running a graph: its live operations in order, over a list of registers."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from .dtypes import EMULATED, TORCH_DTYPES, DType
from .host_kernels import HOST_KERNELS
from .kernels import KERNELS
from .limits import MOST_OPERATIONS, LimitError
from .node import Node

_Fetch: TypeAlias = Callable[[list[Any]], Any]
_Step: TypeAlias = tuple[Callable[..., Any], _Fetch, int]
_SHORT_ROW = 64


def runs_in_numpy(device: torch.device) -> bool:
    return device.type == "cpu"


def _with_batch_last(values: Tensor, dtype: DType) -> np.ndarray:
    array = values.numpy(force=values.requires_grad)
    if array.ndim == 1:
        return array.astype(dtype)
    array = array.transpose(*range(1, array.ndim), 0)
    # NumPy is slow along short rows, so a copy with the batch innermost pays for itself.
    return array.astype(dtype, "C" if array.size <= _SHORT_ROW * array.shape[-1] else "K", copy=False)


def needed_for(outputs: Sequence[Node]) -> list[Node]:
    """In an order that they can be computed in."""
    found, pending = set(outputs), list(outputs)
    while pending:
        new = set(pending.pop().args) - found
        found |= new
        pending += new
    return sorted(found, key=lambda node: node.id)


class Plan:
    """With `keep_all`, no register is reused, and `run` returns a value for each of `nodes`."""

    def __init__(self, outputs: Sequence[Node], keep_all: bool = False) -> None:
        outputs = [node.args[0] if node.op == "alias" else node for node in outputs]
        self.nodes = needed_for(outputs)
        outputs = self.nodes if keep_all else outputs
        computed = [node for node in self.nodes if node.args]
        if len(computed) > MOST_OPERATIONS:
            raise LimitError(
                f"the program needs {len(computed):,} operations, over the limit of {MOST_OPERATIONS:,}. "
                "Replace its loops with array functions such as np.sum."
            )
        self.inputs = [node for node in self.nodes if node.op == "input"]
        self._dtypes = [node.dtype for node in self.inputs]
        constants = [node for node in self.nodes if node.value is not None]
        self._start: list[Any] = [node.value for node in self.inputs + constants]
        self._by_device: dict[torch.device, tuple[list[_Step], list[Any]]] = {}
        self._steps: list[tuple[Node, _Fetch, int]] = []

        places = {node: at for at, node in enumerate(self.inputs + constants)}
        last_reader = {arg: node for node in computed for arg in node.args}
        kept, free = set(outputs), []
        for node in computed:
            reads = [places[arg] for arg in node.args] + [self._register(each) for each in node.params]
            # Reusing a register lets go of its tensor, which keeps the working set within the cache.
            free += [
                places[arg]
                for arg in dict.fromkeys(node.args)
                if last_reader[arg] is node and arg not in kept
            ]
            places[node] = free.pop() if free else self._register(None)
            fetch = (
                operator.itemgetter(*reads)
                if reads[1:]
                else operator.itemgetter(slice(reads[0], reads[0] + 1))
            )
            self._steps.append((node, fetch, places[node]))
        self._outputs = [places[node] for node in outputs]

    def run(self, inputs: Sequence[Tensor], device: torch.device) -> list[Tensor]:
        """Inputs and results have the batch first. Results may be views of inputs, or have a batch of 1."""
        steps, start = self.prepare(device)
        if not runs_in_numpy(device):
            typed = zip(inputs, self._dtypes, strict=True)
            given = [each.to(TORCH_DTYPES[dtype]).movedim(0, -1) for each, dtype in typed]
            results = self._execute(steps, given + start)
            return [each.movedim(-1, 0) for each in results]
        with np.errstate(all="ignore"):
            arrays = self._execute(steps, [*map(_with_batch_last, inputs, self._dtypes), *start])
        return [torch.from_numpy(each.transpose(-1, *range(each.ndim - 1))) for each in arrays]

    def prepare(self, device: torch.device) -> tuple[list[_Step], list[Any]]:
        """Constants are copied to a device once, because a CUDA graph cannot hold the copy."""

        def placed(constant: np.ndarray) -> Tensor | np.ndarray:
            if runs_in_numpy(device):
                return constant
            return torch.from_numpy(constant.copy()).to(TORCH_DTYPES[constant.dtype]).to(device)

        def kernel(node: Node) -> Callable[..., Any]:
            if runs_in_numpy(device):
                return HOST_KERNELS[node.op]
            if node.dtype in EMULATED:
                return lambda *args: KERNELS[node.op](*args) & EMULATED[node.dtype]
            return KERNELS[node.op]

        if device not in self._by_device:
            steps = [(kernel(node), fetch, place) for node, fetch, place in self._steps]
            start = [placed(x) if isinstance(x, np.ndarray) else x for x in self._start[len(self.inputs) :]]
            self._by_device[device] = steps, start
        return self._by_device[device]

    def _execute(self, steps: list[_Step], registers: list[Any]) -> list[Any]:
        for kernel, fetch, place in steps:
            registers[place] = kernel(*fetch(registers))
        return [registers[place] for place in self._outputs]

    def _register(self, value: Any) -> int:
        self._start.append(value)
        return len(self._start) - 1
