"""PPO's networks on the fused kernel, and the check that the kernel computes the loss that is written."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from ...core.kernels.jit import kernel_threads
from ...core.kernels.tiled_mlp import TILE
from ...core.kernels.tiled_network import TiledNetwork, can_tile
from ...core.nn.distributions import Categorical, Gaussian, GaussianHead
from ...core.nn.features import Features
from ...core.nn.networks import ValueNetwork
from ...core.nn.optim import Adam
from ...core.policy import Policy
from ...core.tree import Tree
from .fused_kernel import LOG_STD, METRICS, LossInputs, add_gradients
from .networks import Batch, Feedforward, Sequences

Gradient: TypeAlias = Callable[[Batch, Tensor, Sequences], tuple[Tensor, Callable[[], dict[str, Tensor]]]]
"""From some rows of a batch to the loss's flat gradient, and a function that gives its metrics."""

_CACHE_LINE = 8  # numbers, by which the threads' sums are kept apart
_CHECKED_ROWS, _TOLERANCE = 64, 2e-4


def can_fuse(policy: Policy, critic: ValueNetwork, optimizer: object) -> bool:
    spec, preprocessor = policy.spec, policy.preprocessor
    layers, parameters = [*policy.modules(), *critic.modules()], [*policy.parameters(), *critic.parameters()]
    return (
        isinstance(optimizer, Adam)
        and list(map(id, optimizer.trained)) == list(map(id, parameters))
        and not any(each._forward_hooks or each._forward_pre_hooks or each._backward_hooks for each in layers)
        and all(each.requires_grad for each in parameters)
        and spec.memory == "none"
        and not (preprocessor.encoders or spec.masked or spec.tanh_mean)
        and all(np.dtype(leaf.dtype) == np.uint8 and not any(leaf.starts) for leaf in preprocessor.large)
        and (spec.action.continuous or len(spec.action.sizes) == 1)
        and can_tile(policy.torso, _last_layer(policy))
        and type(critic) is ValueNetwork
        and can_tile(critic.torso, critic.value)
    )


class Fused(Feedforward):
    """It computes with a copy of the weights as they were at the last `refresh`."""

    def __init__(self, plain: Feedforward, optimizer: Adam, loss_weights: tuple[float, float, float]) -> None:
        """`loss_weights` are the clip range, and the weights of the entropy and of the value loss."""
        super().__init__(plain.policy, plain.critic, plain.collector, plain.chunk_size, plain.critic_fields)
        self.optimizer, self.loss_weights = optimizer, loss_weights
        self.tiled_actor = TiledNetwork(self.policy.torso, _last_layer(self.policy), optimizer)
        self.tiled_critic = TiledNetwork(self.critic.torso, self.critic.value, optimizer)
        head = self.policy.head
        span = slice(*optimizer.span([head.log_std])) if isinstance(head, GaussianHead) else slice(0)
        self._batch: Batch | None = None
        self._gradient = torch.zeros_like(optimizer.flat)
        self._log_std, self._log_std_gradient = optimizer.flat[span], self._gradient.numpy()[span]

    def refresh(self) -> None:
        self.tiled_actor.refresh()
        self.tiled_critic.refresh()

    def act(self, features: Features, mask: Tensor | None) -> tuple[Any, Tree]:
        outputs = self.tiled_actor(features)
        return Gaussian(outputs, self._log_std) if len(self._log_std) else Categorical(outputs.T[None]), None

    def gradient(
        self, batch: Batch, rows: Tensor, _: Sequences
    ) -> tuple[Tensor, Callable[[], dict[str, Tensor]]]:
        self.refresh()
        if batch is not self._batch:
            self._use(batch)
        actor, critic = self.tiled_actor, self.tiled_critic
        threads = max(1, min(kernel_threads(), len(rows) // (2 * TILE)))
        if threads > len(actor.partial):
            actor.make_room(threads)
            critic.make_room(threads)
        sums = np.zeros((threads, LOG_STD + len(self._log_std) + _CACHE_LINE))
        shares_tiles = not self.critic_fields and actor.tiles.hidden.shape == critic.tiles.hidden.shape
        of_actor = actor.network, actor.partial, self._inputs, actor.tiles
        of_critic = (
            critic.network,
            critic.partial,
            self._critic_inputs,
            (actor if shares_tiles else critic).tiles,
        )
        add_gradients(*of_actor, *of_critic, shares_tiles, self._loss_inputs, rows.numpy(), sums)
        means = sums.sum(0) / len(rows)
        actor.move_gradient(self._gradient.numpy())
        critic.move_gradient(self._gradient.numpy())
        self._log_std_gradient[:] = means[LOG_STD:-_CACHE_LINE]
        return self._gradient, lambda: dict(zip(METRICS, torch.from_numpy(means), strict=False))

    def matches(self, autograd: Gradient) -> bool:
        """Whether it agrees with `autograd`. Rounding at a kink may spoil one batch, so it gets a second."""
        weights = self.optimizer.flat.clone()
        try:
            return any(self._agrees(autograd, torch.Generator().manual_seed(seed)) for seed in range(2))
        finally:
            self.optimizer.flat.copy_(weights)

    def _agrees(self, autograd: Gradient, generator: torch.Generator) -> bool:
        # A new policy is nearly uniform, and there the entropy has no gradient to get wrong.
        self.optimizer.flat += 0.1 * torch.randn(len(self.optimizer.flat), generator=generator)
        batch, rows = self._made_up_batch(generator), torch.arange(_CHECKED_ROWS)
        expected, expected_metrics = autograd(batch, rows, Sequences())
        found, found_metrics = self.gradient(batch, rows, Sequences())
        sizes = [each.numel() for each in self.optimizer.trained]
        ours = dict(enumerate(found.split(sizes))) | found_metrics()
        theirs = dict(enumerate(expected.split(sizes))) | expected_metrics()
        return ours.keys() == theirs.keys() and all(
            (ours[key] - theirs[key]).norm() <= _TOLERANCE * theirs[key].norm() + 1e-7 for key in ours
        )

    @torch.no_grad()
    def _made_up_batch(self, generator: torch.Generator) -> Batch:
        """Its ratios lie on both sides of the clip range, and its errors are both small and large."""

        def noise(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator)

        dense, codes, *_ = self.policy.preprocessor(self.collector.obs)
        rows = torch.arange(_CHECKED_ROWS) % self.collector.env.num_envs
        dense = None if dense is None else noise(_CHECKED_ROWS, dense.shape[1])
        privileged = noise(_CHECKED_ROWS, self.critic_fields.size) if self.critic_fields else None
        features = Features(dense, tuple(each[rows] for each in codes), privileged=privileged)
        distribution, values = self.policy.distribution(features, None)[0], self.critic(features)[0]
        action = distribution.sample(generator)
        log_prob = distribution.log_prob(action) + noise(_CHECKED_ROWS)
        return Batch(
            features, None, action, log_prob, noise(_CHECKED_ROWS), values + 3 * noise(*values.shape)
        )

    def _value(
        self, features: Features, memory: Any = None, starts: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        return self.tiled_critic(features.for_critic()).squeeze(1), None

    def _use(self, batch: Batch) -> None:
        targets = batch.value_target.view(len(batch.advantage), -1)
        columns = (batch.action.float(), batch.log_prob, batch.advantage, targets, self._log_std)
        self._batch, self._inputs = batch, self.tiled_actor.inputs(batch.features)
        self._critic_inputs = self.tiled_critic.inputs(batch.features.for_critic())
        arrays = [each.contiguous().numpy() for each in columns]
        self._loss_inputs = LossInputs._make([*arrays, *self.loss_weights])


def _last_layer(policy: Policy) -> nn.Linear:
    return next(each for each in policy.head.modules() if isinstance(each, nn.Linear))
