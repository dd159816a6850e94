"""Whole networks as one autograd node on the CPU. In a small update, a node for each operation costs most."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ..kernels.threads import kernel_threads
from .passes import Network
from .workspace import Inputs, Shape, Workspace

_REMEMBERED_SHAPES = 16
_MOST_KEPT_ROWS = 8192  # the working memory of a longer pass is not held on to

Plain: TypeAlias = Callable[[Sequence[Inputs], Tensor | None], Sequence[Tensor]]
"""The same outputs from the inputs and the starts, in torch's operations, which can be differentiated twice.
"""


class MLP:
    """Existing `networks`, run side by side. It follows them as they are trained, loaded or moved."""

    def __init__(self, *networks: Network) -> None:
        self.networks = networks
        self.parameters = [each for network in networks for each in network.parameters]
        self._known: dict[tuple[Any, ...], tuple[Shape | None, list[Workspace]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.networks

    def suits_kernels(self) -> bool:
        """Each use of a parameter overwrites its gradient, so none may be tied to another."""
        is_untied = len(set(map(id, self.parameters))) == len(self.parameters)
        return is_untied and all(network.suits_kernels() for network in self.networks)

    def __call__(
        self,
        inputs: Sequence[Inputs],
        plain: Plain,
        starts: Tensor | None = None,
        *,
        frozen: bool = False,
        members: int | None = None,
    ) -> Sequence[Tensor] | None:
        """Each network's outputs, then the new states of those with memory; None if kernels cannot take them.

        `starts` is as for `Memory`. If `frozen`, gradients reach only the inputs. `members` asks for the
        first few of an ensemble.
        """
        parameters = self.parameters
        if not parameters[0].is_cpu or torch.compiler.is_compiling():
            return None
        # The kernels check no address. This key holds all that `_shape` checks in their place.
        has_gradients = torch.is_grad_enabled()
        is_trained = has_gradients and not frozen and any([each.requires_grad for each in parameters])  # noqa: C419
        key: list[object] = [
            has_gradients,
            is_trained,
            members,
            kernel_threads(),
            *map(Tensor.data_ptr, parameters),
        ]
        for dense, codes, state in inputs:
            for each in (*dense, codes, state, starts):
                key.append(each is not None and (each.shape, each.dtype, each.is_cpu, each.requires_grad))
        shape, free = self._known.get(tuple(key)) or self._learn(tuple(key), inputs, starts)
        if shape is None:
            return None
        try:
            workspace = free.pop()
        except IndexError:
            workspace = Workspace(self.networks, shape)
        if not shape.has_gradients:
            results = workspace.forward(inputs, starts)
            free.append(workspace)
            return results
        lease = _Lease(workspace, free if shape.rows <= _MOST_KEPT_ROWS else [], inputs, starts, plain)
        tensors = [part for each in inputs for part in each.dense]
        outputs: Sequence[Tensor] = _OneNode.apply(lease, *(parameters + tensors if is_trained else tensors))
        return outputs

    def _learn(
        self, key: tuple[Any, ...], inputs: Sequence[Inputs], starts: Tensor | None
    ) -> tuple[Shape | None, list[Workspace]]:
        for oldest in list(self._known)[:-_REMEMBERED_SHAPES]:
            self._known.pop(oldest, None)
        known = self._known[key] = self._shape(inputs, starts, *key[:4]), list[Workspace]()
        return known

    def _shape(
        self,
        inputs: Sequence[Inputs],
        starts: Tensor | None,
        is_recorded: bool,
        is_trained: bool,
        members: int | None,
        threads: int,
    ) -> Shape | None:
        first = inputs[0].dense[0] if inputs[0].dense else inputs[0].codes
        rows = first.shape[0] if first is not None and first.ndim == 2 else 0
        steps = 1 if starts is None else len(starts)
        has_starts = starts is None or (
            starts.is_cpu and starts.dtype is torch.bool and starts.numel() == rows
        )
        pairs = zip(self.networks, inputs, strict=True)
        inputs_fit = rows and has_starts and all(_fits(each, own, rows, steps) for each, own in pairs)
        if not (inputs_fit and self.suits_kernels()):
            return None
        columns = tuple(_gradient_columns(each) * is_recorded for each in inputs)
        has_wide_codes = any(
            each.codes is not None and each.codes.dtype is not torch.uint8 for each in inputs
        )
        return Shape(
            rows, steps, members, threads, has_wide_codes, is_trained or any(columns), is_trained, columns
        )


class _Lease:
    """A pass and its workspace, which is free for another once autograd has dropped this one."""

    def __init__(
        self,
        workspace: Workspace,
        free: list[Workspace],
        inputs: Sequence[Inputs],
        starts: Tensor | None,
        plain: Plain,
    ) -> None:
        self.workspace, self._free = workspace, free
        self.inputs, self.starts, self.plain = inputs, starts, plain

    def __del__(self) -> None:
        self._free.append(self.workspace)


class _OneNode(torch.autograd.Function):
    """Its tensors are the parameters, if they are trained, and then the dense inputs."""

    @staticmethod
    def forward(ctx: Any, lease: _Lease, *tensors: Tensor) -> Any:
        ctx.lease = lease
        ctx.save_for_backward(*tensors)
        results = lease.workspace.forward(lease.inputs, lease.starts)
        if len(results) > len(lease.inputs):
            ctx.mark_non_differentiable(*results[len(lease.inputs) :])
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        lease, tensors = ctx.lease, ctx.saved_tensors
        of_outputs = gradients[: len(lease.inputs)]
        if torch.is_grad_enabled():  # for a loss on gradients, such as a gradient penalty
            return None, *_with_graph(lease, tensors, of_outputs)
        found, of_inputs = lease.workspace.backward(of_outputs)
        for (dense, _, _), gradient in zip(lease.inputs, of_inputs, strict=True):
            found += [None] * len(dense) if gradient is None else _by_part(gradient, dense)
        return None, *found


def _by_part(gradient: Tensor, dense: Sequence[Tensor]) -> list[Tensor | None]:
    """`gradient` is that of the parts from the first that needs one."""
    widths = [each.shape[1] for each in itertools.dropwhile(lambda each: not each.requires_grad, dense)]
    parts = gradient.split_with_sizes(widths, 1) if len(widths) > 1 else [gradient]
    return [*[None] * (len(dense) - len(widths)), *parts]


def _with_graph(lease: _Lease, saved: Sequence[Tensor], of_outputs: Sequence[Tensor]) -> list[Tensor | None]:
    # Through views, since one input may have been computed from another.
    inputs = [each._replace(dense=[part.view_as(part) for part in each.dense]) for each in lease.inputs]
    dense = [part for each in inputs for part in each.dense]
    tensors = [*saved[: len(saved) - len(dense)], *dense]
    # Of an ensemble, only the first few members may have been asked for.
    outputs = [
        each[: len(like)] for each, like in zip(lease.plain(inputs, lease.starts), of_outputs, strict=True)
    ]
    wanted = [each for each in tensors if each.requires_grad]
    found = iter(torch.autograd.grad(outputs, wanted, list(of_outputs), create_graph=True, allow_unused=True))
    return [next(found) if each.requires_grad else None for each in tensors]


def _fits(network: Network, inputs: Inputs, rows: int, steps: int) -> bool:
    def is_matrix(values: Tensor | None, *shape: int) -> bool:
        return (
            values is not None and values.is_cpu and values.ndim == 2 and values.shape[: len(shape)] == shape
        )

    dense, codes, state = inputs
    if state is None:
        has_state = not network.state_size
    else:
        has_state = is_matrix(state, rows // steps, network.state_size) and not state.requires_grad
    return (
        all(is_matrix(each, rows) for each in dense)
        and all(each.dtype is torch.float32 for each in (*dense, state) if each is not None)
        and sum(each.shape[1] for each in dense) == network.shapes[0][0]
        and (codes is None if network.table is None else is_matrix(codes, rows, len(network.table.sizes)))
        and has_state
    )


def _gradient_columns(inputs: Inputs) -> int:
    """At most the action needs a gradient, unless there are encoders. It comes last."""
    return sum(
        each.shape[1] for each in itertools.dropwhile(lambda each: not each.requires_grad, inputs.dense)
    )
