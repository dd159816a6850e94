"""Whole networks as one autograd node on the CPU. In a small update, a node for each operation costs most."""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from ..kernels.program import Program, Task
from ..kernels.threads import kernel_threads
from .passes import Network, Pass, Rows, Tensors

_WORTH_A_TASK = 400_000  # multiplications
_REMEMBERED_SHAPES = 12
_MOST_KEPT_ROWS = 8192  # the working memory of a longer pass is not held on to


class Inputs(NamedTuple):
    dense: Sequence[Tensor] = ()
    """Each of shape (batch, size). They stand side by side."""
    codes: Tensor | None = None
    state: Tensor | None = None
    """The memory before the first step, shape (sequences, size). It gets no gradient."""


Plain: TypeAlias = Callable[[Sequence[Inputs]], Sequence[Tensor]]
"""The same outputs from torch's own operations, which can be differentiated twice."""


class _Shape(NamedTuple):
    """All that a workspace depends on."""

    rows: int
    steps: int
    members: int | None
    threads: int
    has_wide_codes: bool
    has_gradients: bool
    is_trained: bool
    input_gradients: tuple[int, ...]


class MLP:
    """Existing `networks`, run side by side. It follows them as they are trained, loaded or moved."""

    def __init__(self, *networks: Network) -> None:
        self.networks = networks
        self.parameters = [each for network in networks for each in network.parameters]
        self._addresses: list[int] = []
        self._suits_kernels = False
        self._free: OrderedDict[_Shape, list[_Workspace]] = OrderedDict()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.networks

    def accepts(self, inputs: Sequence[Inputs]) -> bool:
        """Whether the kernels can run now, on these. They check no address, so this must."""
        if torch.compiler.is_compiling() or not self.parameters[0].is_cpu:
            return False
        addresses = [each.data_ptr() for each in self.parameters]
        if addresses != self._addresses:
            self._addresses, self._free = addresses, OrderedDict()
            self._suits_kernels = all(network.suits_kernels() for network in self.networks)
        rows = _row_count(inputs[0])
        return (
            self._suits_kernels
            and rows > 0
            and all(map(_fits, self.networks, inputs, itertools.repeat(rows)))
        )

    def __call__(
        self,
        inputs: Sequence[Inputs],
        plain: Plain,
        *,
        starts: Tensor | None = None,
        frozen: bool = False,
        members: int | None = None,
    ) -> Sequence[Tensor]:
        """For each network, shape (members, batch, outputs); then the new states of those that have memory.

        Call it only where it `accepts` the inputs. `starts` is as for `Memory`. If `frozen`, gradients reach
        only the inputs. `members` asks for the first few of an ensemble.
        """
        is_trained, input_gradients = False, (0,) * len(inputs)
        if torch.is_grad_enabled():
            is_trained = not frozen and any(each.requires_grad for each in self.parameters)
            input_gradients = tuple(map(_gradient_columns, inputs))
        has_gradients = is_trained or any(input_gradients)
        has_wide_codes = any(
            each.codes is not None and each.codes.dtype is not torch.uint8 for each in inputs
        )
        steps = 1 if starts is None else starts.shape[0]
        rows, threads = _row_count(inputs[0]), kernel_threads()
        shape = _Shape(
            rows, steps, members, threads, has_wide_codes, has_gradients, is_trained, input_gradients
        )
        lease = _Lease(self, shape)
        if not has_gradients:
            return lease.workspace.forward(inputs, starts)
        dense = [part for each in inputs for part in each.dense]
        trained = self.parameters if is_trained else []
        outputs: Sequence[Tensor] = _OneNode.apply((lease, inputs, starts, plain), *trained, *dense)
        return outputs


class _Lease:
    """A workspace, which is free for another pass once autograd has dropped this one."""

    def __init__(self, owner: MLP, shape: _Shape) -> None:
        self._free = owner._free.pop(shape, [])
        owner._free[shape] = self._free
        if len(owner._free) > _REMEMBERED_SHAPES:
            owner._free.popitem(last=False)
        try:
            self.workspace = self._free.pop()
        except IndexError:
            self.workspace = _Workspace(owner, shape)

    def __del__(self) -> None:
        workspace = vars(self).get("workspace")
        if workspace and not (workspace.shape.has_gradients and workspace.shape.rows > _MOST_KEPT_ROWS):
            self._free.append(workspace)


class _Workspace:
    """The memory and the programs for passes of one shape. No value depends on the number of threads."""

    def __init__(self, owner: MLP, shape: _Shape) -> None:
        self.networks, self.shape = owner.networks, shape
        self.sizes = [each.numel() for each in owner.parameters]
        offsets = dict(
            zip(map(id, owner.parameters), itertools.accumulate(self.sizes, initial=0), strict=False)
        )
        self._members = [min(network.members, shape.members or network.members) for network in self.networks]
        self._tensors = [Tensors() for _ in self.networks]
        self._rows = rows = Rows(shape.rows, shape.steps, tile=256)
        cost = shape.rows * max(network.row_cost for network in self.networks)
        tasks = max(1, min(-(-shape.threads // sum(self._members)), cost // _WORTH_A_TASK, shape.rows // 32))
        self._parts, self._is_shared = rows.parts(tasks), cost >= _WORTH_A_TASK // 2

        def passes() -> list[Pass]:
            return [
                Pass(
                    network,
                    tensors,
                    rows,
                    member=member,
                    keeps=shape.has_gradients,
                    has_wide_codes=shape.has_wide_codes,
                    gradient_offsets=offsets if shape.is_trained else None,
                    input_gradients=columns,
                )
                for network, tensors, members, columns in zip(
                    self.networks, self._tensors, self._members, shape.input_gradients, strict=True
                )
                for member in range(members)
            ]

        if shape.has_gradients:
            self._plan_both_ways(passes())
        else:
            tasks_alone = [
                each.prepare() + self._forward_calls(each, *part) for part in self._parts for each in passes()
            ]
            self._forward = self._program(tasks_alone)

    def forward(self, inputs: Sequence[Inputs], starts: Tensor | None) -> tuple[Tensor, ...]:
        rows, outputs, states = self.shape.rows, [], []
        self._starts = starts = None if starts is None else starts.contiguous()
        alive = []
        for network, tensors, members, (parts, codes, state) in zip(
            self.networks, self._tensors, self._members, inputs, strict=True
        ):
            dense = (
                (torch.cat(list(parts), 1) if len(parts) > 1 else parts[0]).contiguous() if parts else None
            )
            if codes is not None:
                codes = (codes.long() if self.shape.has_wide_codes else codes).contiguous()
            outputs.append(torch.empty(members, rows, network.shapes[-1][1], dtype=torch.float32))
            tensors.point_at(dense=dense, codes=codes, outputs=outputs[-1])
            if state is not None:
                state = state.contiguous()
                states.append(state.new_empty(rows, network.state_size))
                tensors.point_at(states=state, starts=starts, next_states=states[-1])
            alive.append((dense, codes, state))
        self._forward()
        return (*outputs, *states)

    def backward(self, of_outputs: Sequence[Tensor]) -> tuple[Tensor | None, list[Tensor | None]]:
        """The parameters' gradients as one vector, and for each network that of its last inputs."""
        shape, of_outputs = self.shape, [each.contiguous() for each in of_outputs]
        gradient = torch.empty(sum(self.sizes), dtype=torch.float32) if shape.is_trained else None
        of_inputs = [
            of_output.new_zeros(members, shape.rows, columns) if columns else None
            for of_output, members, columns in zip(
                of_outputs, self._members, shape.input_gradients, strict=True
            )
        ]
        for tensors, above, below in zip(self._tensors, of_outputs, of_inputs, strict=True):
            tensors.point_at(of_outputs=above, of_inputs=below, gradient=gradient)
        self._backward()
        return gradient, [None if each is None else each.sum(0) for each in of_inputs]

    def _plan_both_ways(self, passes: list[Pass]) -> None:
        parts, count, is_trained = self._parts, self.shape.rows, self.shape.is_trained

        def backward(each: Pass, start: int, stop: int) -> Task:
            return [call for tile in self._rows.tiles(start, stop) for call in each.backward(*tile)]

        if len(parts) == 1:
            self._forward = self._program(
                [each.prepare() + self._forward_calls(each, 0, count) for each in passes]
            )
            weights = [
                each.dense_gradients(0, count) + each.table_gradient(0, count) if is_trained else []
                for each in passes
            ]
            self._backward = self._program(
                [[*backward(each, 0, count), *rest] for each, rest in zip(passes, weights, strict=True)]
            )
            return
        self._forward = self._program(
            [each.prepare() for each in passes],
            [self._forward_calls(each, *part) for each in passes for part in parts],
        )
        gradients: list[Task] = []
        for each in passes if is_trained else ():
            shares = len(parts) - bool(each.network.table)
            gradients += [
                each.table_gradient(0, count),
                *(each.dense_gradients(0, count, share, shares) for share in range(shares)),
            ]
        self._backward = self._program(
            [backward(each, *part) for each in passes for part in parts], gradients
        )

    def _forward_calls(self, each: Pass, start: int, stop: int) -> list[Any]:
        return [call for tile in self._rows.tiles(start, stop) for call in each.forward(*tile)]

    def _program(self, *phases: Sequence[Task]) -> Program:
        if self._is_shared:
            return Program(*([task for task in phase if task] for phase in phases))
        return Program([[call for phase in phases for task in phase for call in task]])


class _OneNode(torch.autograd.Function):
    """Its tensors are the parameters, if they are trained, and then the dense inputs."""

    @staticmethod
    def forward(
        ctx: Any, call: tuple[_Lease, Sequence[Inputs], Tensor | None, Plain], *tensors: Tensor
    ) -> Any:
        lease, inputs, starts, _ = ctx.call = call
        ctx.save_for_backward(*tensors)
        results = lease.workspace.forward(inputs, starts)
        if len(results) > len(inputs):
            ctx.mark_non_differentiable(*results[len(inputs) :])
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (lease, inputs, _, plain), tensors = ctx.call, ctx.saved_tensors
        workspace, of_outputs = lease.workspace, gradients[: len(inputs)]
        trained = tensors[: len(workspace.sizes) if workspace.shape.is_trained else 0]
        if torch.is_grad_enabled():  # for a loss on gradients, such as a gradient penalty
            return None, *_with_graph(plain, inputs, trained, of_outputs)

        flat, of_inputs = workspace.backward(of_outputs)
        found: list[Tensor | None] = []
        if flat is not None:
            pieces = zip(flat.split_with_sizes(workspace.sizes), trained, strict=True)
            found += [piece if each.ndim == 1 else piece.view(each.shape) for piece, each in pieces]
        for each, gradient in zip(inputs, of_inputs, strict=True):
            end = -sum(part.shape[1] for part in each.dense) + (0 if gradient is None else gradient.shape[1])
            for part in each.dense:
                start, end = end, end + part.shape[1]
                found.append(None if gradient is None or start < 0 else gradient[:, start:end])
        return None, *found


def _with_graph(
    plain: Plain, inputs: Sequence[Inputs], trained: Sequence[Tensor], of_outputs: Sequence[Tensor]
) -> list[Tensor | None]:
    # Through views, since one input may have been computed from another.
    inputs = [each._replace(dense=[part.view_as(part) for part in each.dense]) for each in inputs]
    tensors = [*trained, *(part for each in inputs for part in each.dense)]
    outputs = [each.reshape(like.shape) for each, like in zip(plain(inputs), of_outputs, strict=True)]
    wanted = [each for each in tensors if each.requires_grad]
    found = iter(torch.autograd.grad(outputs, wanted, list(of_outputs), create_graph=True, allow_unused=True))
    return [next(found) if each.requires_grad else None for each in tensors]


def _row_count(inputs: Inputs) -> int:
    first = inputs.dense[0] if inputs.dense else inputs.codes
    return first.shape[0] if first is not None and first.ndim == 2 else 0


def _fits(network: Network, inputs: Inputs, rows: int) -> bool:
    width, (dense, codes, state) = 0, inputs
    for each in dense:
        if not (each.is_cpu and each.dtype is torch.float32 and each.ndim == 2 and each.shape[0] == rows):
            return False
        width += each.shape[1]
    if network.table is None:
        has_codes = codes is None
    else:
        has_codes = codes is not None and codes.is_cpu and codes.shape == (rows, len(network.table.sizes))
    if state is None:
        return has_codes and width == network.shapes[0][0] and not network.state_size
    is_plain = state.is_cpu and state.dtype is torch.float32 and not state.requires_grad
    return (
        has_codes and width == network.shapes[0][0] and is_plain and state.shape[1:] == (network.state_size,)
    )


def _gradient_columns(inputs: Inputs) -> int:
    """At most the action needs a gradient, unless there are encoders. It comes last."""
    columns = 0
    for each in inputs.dense:
        if columns or each.requires_grad:
            columns += each.shape[1]
    return columns
