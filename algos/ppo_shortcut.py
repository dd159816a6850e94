"""PPO's networks and gradient as CPU kernels, for the usual MLPs. Tests hold them equal to `ppo.py`'s."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from ..core.distributions import Categorical, Gaussian, GaussianHead
from ..core.features import Features
from ..core.jit import borrowing, cpu_kernel, kernel_threads
from ..core.tiled_network import SOURCES, TiledNetwork, can_tile
from ..core.tiles import TILE, Inputs, Network, Tile, gather, run_backward, run_forward, tile_of

if TYPE_CHECKING:
    from .ppo import PPO, Batch

Diagnose: TypeAlias = Callable[[], dict[str, Tensor]]
_DIAGNOSTICS = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")
_POLICY_LOSS, _VALUE_LOSS, _ENTROPY, _APPROX_KL, _CLIP_FRACTION, _LOG_STD = range(6)
_CRITIC = 1
_LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)


class _Problem(NamedTuple):
    action: np.ndarray
    log_prob: np.ndarray
    advantage: np.ndarray
    value_target: np.ndarray
    log_std: np.ndarray
    """Empty for discrete actions."""
    clip: float
    entropy_weight: float
    value_weight: float


def _last_layer(agent: "PPO") -> nn.Linear:
    return next(each for each in agent.policy.head.modules() if isinstance(each, nn.Linear))


def shortcut_applies(agent: "PPO") -> bool:
    spec, preprocessor = agent.policy.spec, agent.policy.preprocessor
    layers = [*agent.policy.modules(), *agent.critic.modules()]
    is_watched = any(
        each._forward_hooks or each._forward_pre_hooks or each._backward_hooks for each in layers
    )
    return (
        not is_watched
        and all(each.requires_grad for each in (*agent.policy.parameters(), *agent.critic.parameters()))
        and agent.config.memory == "none"
        and not (preprocessor.encoders or spec.masked)
        and all(np.dtype(leaf.dtype) == np.uint8 and not any(leaf.starts) for leaf in preprocessor.large)
        and (spec.action.continuous or len(spec.action.sizes) == 1)
        and can_tile(agent.policy.torso, _last_layer(agent))
    )


class Shortcut:
    """`distribution` and `values` use the weights as they were at the last `refresh`."""

    def __init__(self, agent: "PPO") -> None:
        self.config, head, optimizer = agent.config, agent.policy.head, agent.optimizer
        self.actor = TiledNetwork(agent.policy.torso, _last_layer(agent), optimizer)
        self.critic = TiledNetwork(agent.critic.torso, agent.critic.value, optimizer)
        span = slice(*optimizer.span([head.log_std])) if isinstance(head, GaussianHead) else slice(0)
        self._batch: Batch | None = None
        self._gradient = torch.zeros_like(optimizer.flat)
        self._log_std, self._of_log_std = optimizer.flat[span], self._gradient.numpy()[span]

    def refresh(self) -> None:
        self.actor.refresh()
        self.critic.refresh()

    def distribution(self, features: Features) -> Any:
        outputs = self.actor(features)
        return Gaussian(outputs, self._log_std) if len(self._log_std) else Categorical(outputs.T[None])

    def values(self, features: Features) -> Tensor:
        return self.critic(features).squeeze(1)

    def gradient(self, batch: "Batch", rows: Tensor, _: object) -> tuple[Tensor, Diagnose]:
        self.refresh()
        if batch is not self._batch:
            self._use(batch)
        actor, critic, threads = (
            self.actor,
            self.critic,
            max(1, min(kernel_threads(), len(rows) // (2 * TILE))),
        )
        if threads > len(actor.partial):
            actor.make_room(threads)
            critic.make_room(threads)
        sums = np.zeros((threads, _LOG_STD + len(self._log_std) + 8))  # a cache line apart
        networks = actor.network, actor.partial, critic.network, critic.partial
        _add_gradients(*networks, self._inputs, self._problem, rows.numpy(), actor.tiles, sums)
        flat, means = self._gradient.numpy(), sums.sum(0) / len(rows)
        self.actor.move_gradient(flat)
        self.critic.move_gradient(flat)
        self._of_log_std[:] = means[_LOG_STD:-8]
        return self._gradient, lambda: dict(zip(_DIAGNOSTICS, torch.from_numpy(means), strict=False))

    def _use(self, batch: "Batch") -> None:
        config, targets = self.config, batch.value_target.view(len(batch.advantage), -1)
        columns = (batch.action.float(), batch.log_prob, batch.advantage, targets, self._log_std)
        weights = (config.clip, config.entropy_weight, config.value_weight)
        self._batch, self._inputs = batch, self.actor.inputs(batch.features)
        self._problem = _Problem._make([*(each.contiguous().numpy() for each in columns), *weights])


@borrowing()
def _surrogate_slope(log_ratio: float, advantage: float, clip: float, sums: np.ndarray) -> float:
    """The slope of the clipped loss in the action's log-probability."""
    ratio = math.exp(log_ratio)
    free, clipped = ratio * advantage, min(max(ratio, 1 - clip), 1 + clip) * advantage
    sums[_POLICY_LOSS] -= clipped if clipped < free else free
    sums[_APPROX_KL] += ratio - 1 - log_ratio
    sums[_CLIP_FRACTION] += abs(ratio - 1) > clip
    return 0.0 if clipped < free else -free


@borrowing()
def _categorical_slopes(
    logits: np.ndarray, problem: _Problem, rows: np.ndarray, share: float, sums: np.ndarray, odds: np.ndarray
) -> None:
    """Overwrites the logits with the loss's slopes. A row is this `share` of it; `odds` is spare room."""
    action, log_prob, advantage, _, _, clip, entropy_weight, _ = problem
    choices = logits.shape[1]
    for place, row in enumerate(rows):
        highest, total, weighted = logits[place, 0], 0.0, 0.0
        for choice in range(choices):
            highest = max(highest, logits[place, choice])
        for choice in range(choices):
            odds[choice] = math.exp(logits[place, choice] - highest)
            total += odds[choice]
            weighted += odds[choice] * logits[place, choice]
        taken, log_total, expected = int(action[row, 0]), highest + math.log(total), weighted / total
        slope = _surrogate_slope(logits[place, taken] - log_total - log_prob[row], advantage[row], clip, sums)
        sums[_ENTROPY] += log_total - expected
        for choice in range(choices):
            through_chance = entropy_weight * (logits[place, choice] - expected) - slope
            logits[place, choice] = share * (
                odds[choice] / total * through_chance + slope * (choice == taken)
            )


@borrowing()
def _gaussian_slopes(
    means: np.ndarray,
    problem: _Problem,
    rows: np.ndarray,
    share: float,
    sums: np.ndarray,
    precision: np.ndarray,
) -> None:
    """As for logits. The slopes in `log_std` are added to `sums`."""
    action, log_prob, advantage, _, log_std, clip, entropy_weight, _ = problem
    size, log_peak = len(log_std), 0.0
    for axis in range(size):
        precision[axis] = math.exp(-log_std[axis])
        log_peak -= log_std[axis] + _LOG_SQRT_TWO_PI
    sums[_ENTROPY] += len(rows) * (0.5 * size - log_peak)
    for place, row in enumerate(rows):
        log_ratio = log_peak - log_prob[row]
        for axis in range(size):
            log_ratio -= 0.5 * ((action[row, axis] - means[place, axis]) * precision[axis]) ** 2
        slope = _surrogate_slope(log_ratio, advantage[row], clip, sums)
        for axis in range(size):
            noise = (action[row, axis] - means[place, axis]) * precision[axis]
            means[place, axis] = share * slope * noise * precision[axis]
            sums[_LOG_STD + axis] += slope * (noise * noise - 1) - entropy_weight


@borrowing()
def _value_slopes(
    values: np.ndarray, problem: _Problem, rows: np.ndarray, share: float, sums: np.ndarray
) -> None:
    targets, heads = problem.value_target, values.shape[1]
    for place, row in enumerate(rows):
        for head in range(heads):
            error = values[place, head] - targets[row, head]
            sums[_VALUE_LOSS] += error * error / heads
            values[place, head] = 2 * problem.value_weight * share * error / heads


@borrowing()
def _add_share(
    networks: Any,
    inputs: Inputs,
    problem: _Problem,
    rows: np.ndarray,
    tiles: Tile,
    sums: np.ndarray,
    thread: int,
) -> None:
    own = rows[len(rows) * thread // len(sums) : len(rows) * (thread + 1) // len(sums)]
    tile, share = tile_of(tiles, thread), 1 / len(rows)
    for start in range(0, len(own), TILE):
        part = own[start : start + TILE]
        gather(inputs, part, tile)
        for index in range(len(networks)):
            network, gradients = networks[index]
            outputs = tile.outputs[: len(part) * network.outputs].reshape(len(part), network.outputs)
            run_forward(network, tile, outputs)
            if index == _CRITIC:
                _value_slopes(outputs, problem, part, share, sums[thread])
            elif len(problem.log_std):
                _gaussian_slopes(outputs, problem, part, share, sums[thread], tile.slopes[0, 0])
            else:
                _categorical_slopes(outputs, problem, part, share, sums[thread], tile.slopes[0, 0])
            run_backward(network, tile, outputs, gradients[thread])


def _add_gradients_source(
    actor: Network,
    of_actor: np.ndarray,
    critic: Network,
    of_critic: np.ndarray,
    inputs: Inputs,
    problem: _Problem,
    rows: np.ndarray,
    tiles: Tile,
    sums: np.ndarray,
) -> None:
    for thread in prange(len(sums)):
        _add_share(
            ((actor, of_actor), (critic, of_critic)), inputs, problem, rows, tiles, sums, np.intp(thread)
        )


_add_gradients = cpu_kernel(_add_gradients_source, *SOURCES, parallel=True)
