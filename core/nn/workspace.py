"""The memory and the programs with which `MLP` runs batches of one shape."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels.program import Call, Program, Task
from .passes import Network, Pass, Rows, Tensors

_WORTH_A_TASK = 400_000  # multiplications
_TILE_WITH_GRADIENTS, _TILE_WITHOUT = 256, 132


class Inputs(NamedTuple):
    dense: Sequence[Tensor] = ()
    """Each of shape (batch, size). They stand side by side."""
    codes: Tensor | None = None
    state: Tensor | None = None
    """The memory before the first step, shape (sequences, size). It gets no gradient."""


class Shape(NamedTuple):
    rows: int
    steps: int
    members: int | None
    threads: int
    has_wide_codes: bool
    has_gradients: bool
    is_trained: bool
    input_gradients: tuple[int, ...]
    """For each network, how many of its last dense inputs get a gradient."""


class Workspace:
    """No value that it computes depends on the number of threads."""

    def __init__(self, networks: Sequence[Network], shape: Shape) -> None:
        self._networks, self._shape = networks, shape
        parameters = [each for network in networks for each in network.parameters]
        starts = list(itertools.accumulate((each.numel() for each in parameters), initial=0))
        self._offsets, self._gradient_size = dict(zip(map(id, parameters), starts, strict=False)), starts[-1]
        self._gradient_views = [(each.shape, each.stride(), self._offsets[id(each)]) for each in parameters]
        self._members = [min(network.members, shape.members or network.members) for network in networks]
        self._output_shapes = [
            each.output_shape(n, shape.rows) for each, n in zip(networks, self._members, strict=True)
        ]
        self._tensors = [Tensors() for _ in networks]
        self._rows = Rows(
            shape.rows, shape.steps, _TILE_WITH_GRADIENTS if shape.has_gradients else _TILE_WITHOUT
        )
        cost = shape.rows * max(network.row_cost for network in networks)
        tasks = min(-(-shape.threads // sum(self._members)), cost // _WORTH_A_TASK, shape.rows // 32)
        self._parts, self._is_shared = self._rows.parts(max(1, tasks)), cost >= _WORTH_A_TASK // 2
        if shape.has_gradients:
            self._plan_both_ways(self._passes())
        else:
            self._forward = self._program(
                [
                    each.prepare() + self._forward_calls(each, *part)
                    for part in self._parts
                    for each in self._passes()
                ]
            )

    def forward(self, inputs: Sequence[Inputs], starts: Tensor | None) -> tuple[Tensor, ...]:
        outputs, states, alive = [], [], []
        self._starts = starts = None if starts is None else starts.contiguous()
        for tensors, shape, (parts, codes, state) in zip(
            self._tensors, self._output_shapes, inputs, strict=True
        ):
            dense = torch.cat(list(parts), 1) if len(parts) > 1 else parts[0].contiguous() if parts else None
            if codes is not None:
                codes = (codes.long() if self._shape.has_wide_codes else codes).contiguous()
            outputs.append(result := torch.empty(shape, dtype=torch.float32))
            tensors.point_at(dense=dense, codes=codes, outputs=result)
            if state is not None:
                state = state.contiguous()
                states.append(state.new_empty(self._shape.rows, state.shape[1]))
                tensors.point_at(states=state, starts=starts, next_states=states[-1])
            alive.append((dense, codes, state))
        self._forward()
        return (*outputs, *states)

    def backward(self, of_outputs: Sequence[Tensor]) -> tuple[list[Tensor | None], list[Tensor | None]]:
        """The parameters' gradients, if they are trained, and for each network that of its last inputs."""
        shape, of_outputs, of_inputs = self._shape, [each.contiguous() for each in of_outputs], []
        flat = torch.empty(self._gradient_size, dtype=torch.float32) if shape.is_trained else None
        for tensors, above, members, columns in zip(
            self._tensors, of_outputs, self._members, shape.input_gradients, strict=True
        ):
            of_inputs.append(above.new_zeros(members, shape.rows, columns) if columns else None)
            tensors.point_at(of_outputs=above, of_inputs=of_inputs[-1], gradient=flat)
        self._backward()
        of_parameters: list[Tensor | None] = (
            [] if flat is None else [flat.as_strided(*each) for each in self._gradient_views]
        )
        return of_parameters, [None if each is None else each.sum(0) for each in of_inputs]

    def _passes(self) -> list[Pass]:
        shape = self._shape
        return [
            Pass(
                network,
                tensors,
                self._rows,
                member=member,
                keeps=shape.has_gradients,
                has_wide_codes=shape.has_wide_codes,
                gradient_offsets=self._offsets if shape.is_trained else None,
                input_gradients=columns,
            )
            for network, tensors, members, columns in zip(
                self._networks, self._tensors, self._members, shape.input_gradients, strict=True
            )
            for member in range(members)
        ]

    def _plan_both_ways(self, passes: list[Pass]) -> None:
        """Where threads share a pass, they share its rows, and then the rows of each weight's gradient."""
        parts, count = self._parts, self._shape.rows

        def backward(each: Pass, start: int, stop: int) -> list[Call]:
            return [call for tile in self._rows.tiles(start, stop) for call in each.backward(*tile)]

        def gradients(each: Pass) -> list[Task]:
            shares = max(1, len(parts) - bool(each.network.table))
            of_dense = (each.dense_gradients(0, count, share, shares) for share in range(shares))
            return [each.table_gradient(0, count), *of_dense] if self._shape.is_trained else []

        if len(parts) == 1:
            self._forward = self._program(
                [each.prepare() + self._forward_calls(each, 0, count) for each in passes]
            )
            self._backward = self._program(
                [[*backward(each, 0, count), *itertools.chain(*gradients(each))] for each in passes]
            )
            return
        self._forward = self._program(
            [each.prepare() for each in passes],
            [self._forward_calls(each, *part) for each in passes for part in parts],
        )
        self._backward = self._program(
            [backward(each, *part) for each in passes for part in parts],
            [task for each in passes for task in gradients(each)],
        )

    def _forward_calls(self, each: Pass, start: int, stop: int) -> list[Call]:
        return [call for tile in self._rows.tiles(start, stop) for call in each.forward(*tile)]

    def _program(self, *phases: Sequence[Task]) -> Program:
        if self._is_shared:
            return Program(*([task for task in phase if task] for phase in phases))
        return Program([[call for phase in phases for task in phase for call in task]])
