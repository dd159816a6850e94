"""PPO's gradient from the fused loss, and the check that this computes the loss that is written."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ...core.kernels import cuda
from ...core.kernels.program import Call, Program, row_stage
from ...core.nn.distributions import GaussianHead
from ...core.nn.features import Features
from ...core.nn.optim import Adam
from ...core.nn.passes import Pass, Rows, Tensors
from .fused_kernel import (
    LOG_STD,
    POLICY_METRICS,
    PolicyLoss,
    ValueLoss,
    categorical_row,
    gaussian_row,
    value_row,
)
from .networks import Batch, Feedforward, Sequences, head_values

Measure: TypeAlias = Callable[[], dict[str, Tensor]]
Loss: TypeAlias = Callable[[Batch, Any, Tensor], tuple[Tensor, Measure]]
"""From a minibatch, its distribution and its values to the loss, and a function that gives the metrics."""

_CHECKED_ROWS, _TOLERANCE = 64, 2e-4
_ROWS_IN_A_PART, _MOST_PARTS = 1024, 16  # each part has a gradient of its own, which must be worth adding up


def make_fused(
    networks: Feedforward, optimizer: object, weights: tuple[float, float, float]
) -> "Fused | None":
    """`weights` are the clip range, and the weights of the entropy and of the value loss."""
    parameters = networks.parameters
    trains_all = isinstance(optimizer, Adam) and list(map(id, optimizer.trained)) == list(map(id, parameters))
    are_plain = all(each.requires_grad and not each._backward_hooks for each in parameters)
    if not (trains_all and are_plain and networks.has_plain_outputs):
        return None
    assert isinstance(optimizer, Adam)
    if optimizer.flat.is_cuda:
        return FusedOnGpu(networks, optimizer, weights) if cuda.can_launch(optimizer.flat.device) else None
    return FusedOnCpu(networks, optimizer, weights) if networks.runs_on_kernels else None


class Fused(ABC):
    def __init__(self, networks: Feedforward, optimizer: Adam, weights: tuple[float, float, float]) -> None:
        self._networks, self._optimizer, self._policy = networks, optimizer, networks.policy
        self._clip, self._entropy_weight, self._value_weight = map(np.float32, weights)
        self._head, head = head_values(self._policy), self._policy.head
        self._log_std = head.log_std if isinstance(head, GaussianHead) else None
        self._policy_row = categorical_row if self._log_std is None else gaussian_row

    @abstractmethod
    def gradient(self, batch: Batch, rows: Tensor, sequences: Sequences) -> tuple[Tensor, Measure]:
        """The loss's gradient on some rows as one vector, and a function that gives the metrics."""

    @abstractmethod
    def _compute(self, policy: PolicyLoss, value: ValueLoss) -> None:
        """Run the loss's kernels alone."""

    def matches(self, loss: Loss) -> bool:
        """Whether it agrees with `loss`. Rounding at a kink may spoil one batch, so it gets a second."""
        device = self._policy.device
        return any(self._agrees(loss, torch.Generator(device).manual_seed(seed)) for seed in range(2))

    def _losses(
        self, batch: Batch, order: Tensor, outputs: Tensor, values: Tensor
    ) -> tuple[PolicyLoss, ValueLoss]:
        count, rows = len(outputs), len(batch.advantage)
        mask = (
            torch.empty(rows, 0, dtype=torch.bool, device=order.device) if batch.mask is None else batch.mask
        )
        terms = outputs.new_empty(count, LOG_STD + (0 if self._log_std is None else len(self._log_std)))
        # The logits that pad a part's choices are never written.
        sizes = self._policy.spec.action.sizes
        of_outputs = torch.zeros_like(outputs) if len(set(sizes)) > 1 else torch.empty_like(outputs)
        columns = (each.contiguous() for each in (batch.action, batch.log_prob, batch.advantage, mask))
        policy = PolicyLoss(
            outputs, of_outputs, terms, order, *columns, self._head, self._clip, self._entropy_weight
        )  # type: ignore[call-arg]
        targets = batch.value_target.reshape(rows, -1).contiguous()
        return policy, ValueLoss(
            values, torch.empty_like(values), values.new_empty(count), order, targets, self._value_weight
        )

    def _agrees(self, loss: Loss, generator: torch.Generator) -> bool:
        """On ratios that lie on both sides of the clip range, and errors that are both small and large."""
        noise = functools.partial(torch.randn, generator=generator, device=generator.device)
        networks, order = self._networks, torch.arange(_CHECKED_ROWS, device=generator.device)
        outputs, values = (noise(_CHECKED_ROWS, tower.last.out_features) for tower in networks.both.towers)
        leaves = [outputs.requires_grad_(), values.requires_grad_()]
        leaves += [] if self._log_std is None else [self._log_std]
        with torch.no_grad():
            features, mask = networks.current_features(), networks.collector.env.current_action_mask()
            real = Batch(features, mask, *[order] * 4).select(
                order % min(networks.collector.env.num_envs, len(order))
            )
        distribution = networks.distribution_of(outputs, real.mask)
        with torch.no_grad():
            action = distribution.sample(generator)
            log_prob = distribution.log_prob(action) + noise(_CHECKED_ROWS)
            target = (values + 3 * noise(values.shape)).squeeze(1)
        batch = Batch(real.features, real.mask, action, log_prob, noise(_CHECKED_ROWS), target)
        total, measure = loss(batch, distribution, values.squeeze(1))
        expected = dict(enumerate(torch.autograd.grad(total, leaves, materialize_grads=True))) | measure()

        policy, value = self._losses(batch, order, outputs.detach(), values.detach())
        self._compute(policy, value)
        gradients = policy.of_outputs, value.of_outputs, policy.terms[:, LOG_STD:].mean(0)
        found = dict(enumerate(gradients[: len(leaves)])) | _metrics(policy, value)
        return found.keys() == expected.keys() and all(
            (found[key] - expected[key]).norm() <= _TOLERANCE * expected[key].norm() + 1e-7 for key in found
        )


class FusedOnGpu(Fused):
    """Autograd takes the kernels' gradients back through the networks."""

    def gradient(self, batch: Batch, rows: Tensor, sequences: Sequences) -> tuple[Tensor, Measure]:
        outputs, values = self._networks.outputs(batch.features_of(rows), sequences)
        policy, value = self._losses(batch, rows, outputs.detach(), values.detach())
        self._compute(policy, value)
        ends, of_ends = [outputs, values], [policy.of_outputs, value.of_outputs]
        if self._log_std is not None:
            ends.append(self._log_std)
            of_ends.append(policy.terms[:, LOG_STD:].mean(0))
        return self._optimizer.gradient(ends, of_ends), functools.partial(_metrics, policy, value)

    def _compute(self, policy: PolicyLoss, value: ValueLoss) -> None:
        cuda.for_each(self._policy_row, len(policy.order), policy)
        cuda.for_each(value_row, len(value.order), value)


class FusedOnCpu(Fused):
    """Each network takes a tile of rows forwards, through the loss and back, while that is in the cache."""

    def __init__(self, networks: Feedforward, optimizer: Adam, weights: tuple[float, float, float]) -> None:
        super().__init__(networks, optimizer, weights)
        self._offsets = optimizer.offsets()
        self._batch: Batch | None = None
        self._held: Batch | None = None
        self._minibatches: dict[int, tuple[Rows, Program, Tensor, tuple[PolicyLoss, ValueLoss]]] = {}
        self._tensors: list[tuple[int, Tensors]] = []

    def gradient(self, batch: Batch, rows: Tensor, sequences: Sequences) -> tuple[Tensor, Measure]:
        if batch is not self._batch:
            self._hold(batch)
        count, starts = rows.shape[0], sequences.starts
        if count not in self._minibatches:
            self._plan(count, 1 if starts is None else len(starts))
        own_rows, program, parts, (policy, value) = self._minibatches[count]
        own_rows.order.copy_(rows)
        for index, tensors in self._tensors if starts is not None else ():
            tensors.point_at(states=sequences[index], starts=starts)
        program()
        gradient = parts.sum(0) if len(parts) > 1 else parts[0]
        if self._log_std is not None:
            start = self._offsets[id(self._log_std)]
            gradient[start : start + len(self._log_std)] = policy.terms.mean(0)[LOG_STD:]
        return gradient, functools.partial(_metrics, policy, value)

    def _compute(self, policy: PolicyLoss, value: ValueLoss) -> None:
        rows = Rows(len(policy.order))
        Program([[(stage, 0, rows.count) for stage in self._stages(rows, policy, value)]])()

    def _stages(self, rows: Rows, policy: PolicyLoss, value: ValueLoss) -> list[Any]:
        return [
            row_stage(function).bind(rows.positions.numpy(), cuda.with_arrays(loss, Tensor.numpy))
            for function, loss in ((self._policy_row, policy), (value_row, value))
        ]

    def _hold(self, batch: Batch) -> None:
        """The stages are bound to one copy of a batch's columns. Its features are only pointed at."""
        if self._held is None or self._held.advantage.shape != batch.advantage.shape:
            copies = (
                each if each is None else each.clone(memory_format=torch.contiguous_format)
                for each in batch[1:]
            )
            self._held, self._minibatches, self._tensors = Batch(batch.features, *copies), {}, []  # type: ignore[arg-type]
        for held, new in zip(self._held[1:], batch[1:], strict=True):
            if isinstance(held, Tensor) and isinstance(new, Tensor):
                held.copy_(new)
        self._batch, self._inputs = (
            batch,
            [_for_kernels(each) for each in (batch.features, batch.features.for_critic())],
        )
        for index, tensors in self._tensors:
            tensors.point_at(**self._inputs[index])

    def _plan(self, count: int, steps: int) -> None:
        """The parts depend only on the shapes, so the gradient does not depend on the number of threads."""
        assert self._held is not None and self._networks.both.mlp is not None
        rows, networks = Rows(count, steps), self._networks.both.mlp.networks
        losses = self._losses(
            self._held, rows.order, *(torch.zeros(count, each.shapes[-1][1]) for each in networks)
        )
        parts = rows.parts(max(1, min(count // _ROWS_IN_A_PART, _MOST_PARTS)))
        gradients = torch.zeros(len(parts), len(self._optimizer.flat))
        tasks: list[list[Call]] = []
        for (first, end), gradient in zip(parts, gradients, strict=True):
            for index, stage in enumerate(self._stages(rows, *losses)):
                tensors, codes = Tensors(), self._inputs[index]["codes"]
                tensors.point_at(**self._inputs[index], gradient=gradient)
                tensors.point_at(outputs=losses[index].outputs, of_outputs=losses[index].of_outputs)
                self._tensors.append((index, tensors))
                is_wide = codes is not None and codes.dtype is torch.int64
                own = Pass(
                    networks[index],
                    tensors,
                    rows,
                    has_wide_codes=is_wide,
                    gradient_offsets=self._offsets,
                    first_row=first,
                )
                tasks.append(own.prepare())
                for start, stop in rows.tiles(first, end):
                    tasks[-1] += [*own.forward(start, stop), (stage, start, stop), *own.backward(start, stop)]
                    tasks[-1] += own.dense_gradients(start, stop) + own.table_gradient(
                        start, stop, is_last=stop == end
                    )
        self._minibatches[count] = rows, Program(tasks), gradients, losses


def _for_kernels(features: Features) -> dict[str, Tensor | None]:
    codes = next((each if each.dtype is torch.uint8 else each.long() for each in features.codes), None)
    return {
        name: each if each is None else each.contiguous()
        for name, each in (("dense", features.dense), ("codes", codes))
    }


def _metrics(policy: PolicyLoss, value: ValueLoss) -> dict[str, Tensor]:
    return dict(zip(POLICY_METRICS, policy.terms.mean(0), strict=False)) | {"value_loss": value.terms.mean()}
