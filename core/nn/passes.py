"""A network as the CPU's kernels see it, and the working memory and the calls of a pass through it."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..kernels import cells, mlp, records, table
from ..kernels.pointers import address_of, new_record
from ..kernels.program import Bound, Call, Stage
from ..kernels.simd import STRIP, TILE_ROWS

_ACTIVATIONS = {None: records.LINEAR, "relu": records.RELU, "tanh": records.TANH, "elu": records.ELU}
_LARGEST_LAYER = 512 * 512  # weights; on larger ones BLAS makes better use of many cores


class Layer(NamedTuple):
    """In an ensemble, the weight and the bias have a leading axis of members."""

    weight: Tensor | None
    """Shape (inputs, outputs), or the reverse if `is_transposed`. A first layer may have only a table."""
    bias: Tensor | None
    activation: str | None = None
    is_transposed: bool = False
    is_cell: bool = False
    """Whether these are the recurrent weights of a GRU or an LSTM. Its input weights are the layer below."""


class Table(NamedTuple):
    """The first layer's weights for one-hot codes, shape (sum of sizes, members × outputs)."""

    weight: Tensor
    sizes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Network:
    layers: Sequence[Layer]
    table: Table | None = None
    members: int = 1

    @functools.cached_property
    def parameters(self) -> list[Tensor]:
        of_layers = [each for layer in self.layers for each in layer[:2] if isinstance(each, Tensor)]
        return of_layers + ([self.table.weight] if self.table else [])

    @functools.cached_property
    def shapes(self) -> list[tuple[int, int]]:
        """The dense inputs and the outputs of each layer."""
        of_table = self.table.weight.shape[1] // self.members if self.table else 0
        return [
            (0, of_table)
            if weight is None
            else (weight.shape[-1 if flip else -2], weight.shape[-2 if flip else -1])
            for weight, _, _, flip, _ in self.layers
        ]

    @functools.cached_property
    def state_size(self) -> int:
        """A GRU has three gates and one vector of state; an LSTM has four and two."""
        shapes = (shape for layer, shape in zip(self.layers, self.shapes, strict=True) if layer.is_cell)
        return sum(gates - 2 * width for width, gates in shapes)

    @functools.cached_property
    def row_cost(self) -> int:
        """Roughly, the multiplications of one member for one row."""
        of_table = 2 * len(self.table.sizes) * self.shapes[0][1] if self.table else 0
        return of_table + sum(inputs * outputs for inputs, outputs in self.shapes)

    def output_shape(self, members: int, rows: int) -> tuple[int, ...]:
        """An ensemble has an axis of members, and none for a single output."""
        weight, outputs = self.layers[-1].weight, self.shapes[-1][1]
        if weight is None or weight.ndim == 2:
            return rows, outputs
        return (members, rows) if outputs == 1 else (members, rows, outputs)

    def suits_kernels(self) -> bool:
        return (
            all(
                each.is_cpu and each.dtype is torch.float32 and each.is_contiguous()
                for each in self.parameters
            )
            and all(layer.activation in _ACTIVATIONS for layer in self.layers)
            and all(inputs * outputs <= _LARGEST_LAYER for inputs, outputs in self.shapes[1:])
            and self.shapes[0][0] * self.shapes[0][1] <= 4 * _LARGEST_LAYER
            and (self.table is None or min(self.table.sizes) > 1)
        )


class Tensors:
    """Where a network's inputs, outputs and gradients are. `records.TENSORS` describes them."""

    def __init__(self) -> None:
        self.record = new_record(records.TENSORS)
        self._entries = memoryview(self.record.view(np.int64).data)
        self._places = {name: place for place, name in enumerate(records.TENSORS.names or ())}

    def point_at(self, **tensors: Tensor | None) -> None:
        """They must be contiguous, and stay alive while the kernels run."""
        for name, tensor in tensors.items():
            self._entries[self._places[name]] = 0 if tensor is None else tensor.data_ptr()


class Rows:
    """The order in which kernels take `count` rows, which are sequences of `steps` with time first.

    A tile, which a call takes whole, is a few sequences or at most `tile` single rows.
    """

    def __init__(self, count: int, steps: int = 1, tile: int = 192) -> None:
        self.count, self.steps = count, steps
        sequences = torch.arange(count).view(steps, -1)
        together = max(1, tile // steps // TILE_ROWS) * TILE_ROWS if steps > 1 else count
        self.positions = torch.cat([each.flatten() for each in sequences.split(together, 1)])
        self.order = torch.arange(count)
        """For each position, the row of the inputs."""
        self.tile = together * steps if steps > 1 else tile

    def parts(self, count: int) -> list[tuple[int, int]]:
        """At most `count` ranges, as even as whole tiles of sequences allow."""
        unit = self.tile if self.steps > 1 else 1
        units = -(-self.count // unit)
        ends = sorted({min(units * part // count * unit, self.count) for part in range(count + 1)})
        return list(itertools.pairwise(ends))

    def tiles(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        return itertools.pairwise([*range(start, stop, self.tile), stop])


class Pass:
    """One member of a network on `rows`. It either `keeps` the units of all, or has room for one tile.

    Args:
        gradient_offsets: Where each parameter's gradient lies, by the parameter's id, if it is trained.
        first_row: The first of the rows that it will be given.
        input_gradients: How many of the last dense inputs get a gradient.
    """

    def __init__(
        self,
        network: Network,
        tensors: Tensors,
        rows: Rows,
        *,
        member: int = 0,
        keeps: bool = False,
        has_wide_codes: bool = False,
        gradient_offsets: Mapping[int, int] | None = None,
        first_row: int = 0,
        input_gradients: int = 0,
    ) -> None:
        self.network, self._member, self._offsets = network, member, gradient_offsets
        self._places = rows.count if keeps else min(rows.tile, rows.count)
        # A parameter that is moved or converted would free the memory whose address is kept here.
        self._memory: list[object] = [tensors, rows, *map(Tensor.detach, network.parameters)]
        self._layers = self._describe_layers()
        self._record = new_record(
            records.PASS,
            tensors=address_of(tensors.record),
            layers=address_of(self._layers),
            layer_count=len(self._layers),
            table=self._describe_table(network.table, has_wide_codes) if network.table else 0,
            positions=rows.positions.data_ptr(),
            order=rows.order.data_ptr(),
            keeps=keeps,
            first_row=first_row,
            steps=rows.steps,
            outputs_offset=4 * member * rows.count * network.shapes[-1][1],
            of_inputs_offset=4 * member * rows.count * input_gradients,
            input_gradients=input_gradients,
            skips_zeros=gradient_offsets is None and not network.state_size,
            kept=self._allocate(self._places, 2),
            spare=self._allocate(self._places, input_gradients),
        )
        self._bound: dict[object, Bound] = {}

    def prepare(self) -> list[Call]:
        """These must run whenever the weights have changed."""
        of_cells = [
            self._call(cells.COPY_WEIGHT, 0, 0, address=address_of(self._layers[depth:]))
            for depth, layer in enumerate(self.network.layers)
            if layer.is_cell
        ]
        return self._of_table(table.COPY_TABLE, 0, 0) + of_cells

    def forward(self, start: int, stop: int) -> list[Call]:
        return [*self._of_table(table.SUM_CODES, start, stop), self._call(mlp.FORWARD, start, stop)]

    def backward(self, start: int, stop: int) -> list[Call]:
        return [self._call(mlp.BACKWARD, start, stop)]

    def dense_gradients(self, start: int, stop: int, share: int = 0, shares: int = 1) -> list[Call]:
        return [self._call(mlp.WEIGHT_GRADIENTS, start, stop, share, shares)]

    def table_gradient(self, start: int, stop: int, *, is_last: bool = True) -> list[Call]:
        finish = self._of_table(table.FINISH_GRADIENT, 0, 0) if is_last else []
        return self._of_table(table.SCATTER_GRADIENT, start, stop) + finish

    def _of_table(self, stage: Stage, start: int, stop: int) -> list[Call]:
        return [self._call(stage, start, stop)] if self.network.table else []

    def _call(self, stage: Stage, start: int, stop: int, *more: int, address: int = 0) -> Call:
        arguments = address or address_of(self._record), *more
        if (stage, arguments) not in self._bound:
            bound = stage.bind(*arguments)
            kept = bound.kept_alive, self._record, self._layers, self._memory
            self._bound[stage, arguments] = bound._replace(kept_alive=kept)
        return self._bound[stage, arguments], start, stop

    def _allocate(self, rows: int, stride: int) -> int:
        """Unlike NumPy's, torch's memory starts at a cache line. Padding must not hold slow subnormals."""
        self._memory.append(memory := torch.zeros(rows, stride, dtype=torch.float32, device="cpu"))
        return memory.data_ptr()

    def _of_member(self, parameter: Tensor | None, size: int) -> tuple[int, int]:
        """The address of this member's part, which has `size` values, and the offset of its gradient."""
        if parameter is None:
            return 0, 0
        start = self._member * size
        return parameter.data_ptr() + 4 * start, 4 * (start + (self._offsets or {}).get(id(parameter), 0))

    def _describe_layers(self) -> np.ndarray:
        network, places = self.network, self._places
        described = np.zeros(len(network.layers), records.LAYER)
        below_stride = -(-network.shapes[0][0] // 16) * 16
        below = self._allocate(places, below_stride)
        for depth, (layer, (inputs, outputs)) in enumerate(zip(network.layers, network.shapes, strict=True)):
            own, stride = described[depth], _padded(inputs if layer.is_cell else outputs)
            own["inputs"], own["outputs"], own["activation"] = inputs, outputs, _ACTIVATIONS[layer.activation]
            own["weight"], own["weight_gradient"] = self._of_member(layer.weight, inputs * outputs)
            own["bias"], own["bias_gradient"] = self._of_member(layer.bias, outputs)
            # A single column is also a row, and products are faster along a row.
            is_transposed = layer.is_transposed or outputs == 1
            own["input_stride"], own["output_stride"] = (1, inputs) if is_transposed else (outputs, 1)
            own["units"], own["of_units"] = self._allocate(places, stride), self._allocate(places, stride)
            own["below"], own["below_stride"], own["stride"] = below, below_stride, stride
            own["of_sums"], own["sums_stride"] = own["of_units"], stride
            if layer.is_cell:
                described[depth - 1]["of_skip"] = own["of_units"]
                self._describe_cell(own, inputs, _padded(outputs))
            below, below_stride = own["units"], stride
        return described

    def _describe_cell(self, cell: np.void, width: int, sums_stride: int) -> None:
        places, state_stride = self._places, _padded(self.network.state_size)
        cell["forward"], cell["backward"] = cells.CELL_FORWARD.address, cells.CELL_BACKWARD.address
        cell["below"], cell["below_stride"] = self._allocate(places, state_stride), state_stride
        cell["gates"], cell["of_sums"] = (
            self._allocate(places, sums_stride),
            self._allocate(places, sums_stride),
        )
        cell["transposed"], cell["sums_stride"] = self._allocate(width, sums_stride), sums_stride
        cell["carried"] = self._allocate(places, self.network.state_size)

    def _describe_table(self, codes: Table, is_wide: bool) -> int:
        sizes, width = np.array(codes.sizes, np.int64), self.network.shapes[0][1]
        offsets, largest, stride = np.cumsum(sizes) - sizes, sizes - 1, _padded(width)
        weight, gradient = self._of_member(codes.weight, width)
        described = new_record(
            records.TABLE,
            columns=len(sizes),
            is_wide=is_wide,
            offsets=address_of(offsets),
            largest=address_of(largest),
            rows=len(codes.weight),
            weight=weight,
            weight_stride=codes.weight.shape[1],
            changes=self._allocate(len(codes.weight) + 1, stride),
            sums=self._allocate(len(codes.weight) + 1 if self._offsets else 0, stride),
            stride=stride,
            lists=self._allocate(self._places, len(sizes) + 3),
            gradient=gradient,
        )
        self._memory += [offsets, largest, described]
        return address_of(described)


def _padded(width: int) -> int:
    """Whole strips. Longer rows that lay a power of two apart would evict each other from the cache."""
    strips = -(-width // STRIP)
    return strips * STRIP + (16 if strips > 1 else 0)
