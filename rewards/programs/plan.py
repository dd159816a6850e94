"""Running a graph: its live operations in order, over a list of registers."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .graph import Node
from .kernels import KERNELS
from .limits import MOST_OPERATIONS, LimitError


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
        self.nodes = needed_for(outputs)
        outputs = self.nodes if keep_all else outputs
        computed = [node for node in self.nodes if node.args]
        if len(computed) > MOST_OPERATIONS:
            raise LimitError(
                f"the program needs {len(computed):,} operations, over the limit of {MOST_OPERATIONS:,}. "
                "Replace its loops with array functions such as np.sum."
            )
        self.inputs = [node for node in self.nodes if node.op == "input"]
        constants = [node for node in self.nodes if node.value is not None]
        self._start: list[Any] = [node.value for node in self.inputs + constants]
        self._by_device: dict[torch.device, list[Any]] = {}
        self._steps: list[tuple[Callable[..., Tensor], Callable[[list[Any]], Any], int]] = []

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
            self._steps.append((KERNELS[node.op], fetch, places[node]))
        self._outputs = [places[node] for node in outputs]

    def __len__(self) -> int:
        return len(self._steps)

    def run(self, inputs: Sequence[Tensor], device: torch.device) -> list[Tensor]:
        """Inputs and results have the batch last. Results may be views of inputs, or have a batch of 1."""
        registers = self.registers_on(device).copy()
        registers[: len(inputs)] = inputs
        for kernel, fetch, place in self._steps:
            registers[place] = kernel(*fetch(registers))
        return [registers[place] for place in self._outputs]

    def registers_on(self, device: torch.device) -> list[Any]:
        """Constants are copied to a device once, because a CUDA graph cannot hold the copy."""
        if device not in self._by_device:
            self._by_device[device] = [
                each.to(device, torch.bool if each.dtype == torch.bool else torch.float32)
                if isinstance(each, Tensor)
                else each
                for each in self._start
            ]
        return self._by_device[device]

    def _register(self, value: Any) -> int:
        self._start.append(value)
        return len(self._start) - 1
