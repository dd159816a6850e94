"""The gradient of PPO's loss as one CPU kernel, which takes a tile of rows through both networks and back.

This is the one place where a loss is written a second time. `PPO.loss` is the definition.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import prange

from ...core.kernels.jit import borrowing, cpu_kernel
from ...core.kernels.tiled_mlp import TILE, Inputs, Network, Tile, gather, run_backward, run_forward, tile_of
from ...core.kernels.tiled_network import SOURCES

METRICS = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")
_POLICY_LOSS, _VALUE_LOSS, _ENTROPY, _APPROX_KL, _CLIP_FRACTION, LOG_STD = range(6)
"""The places in `sums`."""
_CRITIC = 1
_LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)


class LossInputs(NamedTuple):
    action: np.ndarray
    log_prob: np.ndarray
    advantage: np.ndarray
    value_target: np.ndarray
    log_std: np.ndarray
    """Empty for discrete actions."""
    clip: float
    entropy_weight: float
    value_weight: float


@borrowing()
def _surrogate_gradient(log_ratio: float, advantage: float, clip: float, sums: np.ndarray) -> float:
    """The gradient of the clipped loss with respect to the action's log-probability."""
    ratio = math.exp(log_ratio)
    free, clipped = ratio * advantage, min(max(ratio, 1 - clip), 1 + clip) * advantage
    sums[_POLICY_LOSS] -= clipped if clipped < free else free
    sums[_APPROX_KL] += ratio - 1 - log_ratio
    sums[_CLIP_FRACTION] += abs(ratio - 1) > clip
    return 0.0 if clipped < free else -free


@borrowing()
def _categorical_gradients(
    logits: np.ndarray,
    loss: LossInputs,
    rows: np.ndarray,
    share: float,
    sums: np.ndarray,
    exponentials: np.ndarray,
) -> None:
    """Overwrites the logits with the loss's gradients. A row is this `share` of the loss."""
    action, log_prob, advantage, _, _, clip, entropy_weight, _ = loss
    choices = logits.shape[1]
    for place, row in enumerate(rows):
        highest, total, weighted = logits[place, 0], 0.0, 0.0
        for choice in range(choices):
            highest = max(highest, logits[place, choice])
        for choice in range(choices):
            exponentials[choice] = math.exp(logits[place, choice] - highest)
            total += exponentials[choice]
            weighted += exponentials[choice] * logits[place, choice]
        taken, log_total, expected = int(action[row, 0]), highest + math.log(total), weighted / total
        gradient = _surrogate_gradient(
            logits[place, taken] - log_total - log_prob[row], advantage[row], clip, sums
        )
        sums[_ENTROPY] += log_total - expected
        for choice in range(choices):
            through_probability = entropy_weight * (logits[place, choice] - expected) - gradient
            logits[place, choice] = share * (
                exponentials[choice] / total * through_probability + gradient * (choice == taken)
            )


@borrowing()
def _gaussian_gradients(
    means: np.ndarray,
    loss: LossInputs,
    rows: np.ndarray,
    share: float,
    sums: np.ndarray,
    precision: np.ndarray,
) -> None:
    """Overwrites the means likewise. The gradients of `log_std` are added to `sums`."""
    action, log_prob, advantage, _, log_std, clip, entropy_weight, _ = loss
    size, log_peak = len(log_std), 0.0
    for axis in range(size):
        precision[axis] = math.exp(-log_std[axis])
        log_peak -= log_std[axis] + _LOG_SQRT_TWO_PI
    sums[_ENTROPY] += len(rows) * (0.5 * size - log_peak)
    for place, row in enumerate(rows):
        log_ratio = log_peak - log_prob[row]
        for axis in range(size):
            log_ratio -= 0.5 * ((action[row, axis] - means[place, axis]) * precision[axis]) ** 2
        gradient = _surrogate_gradient(log_ratio, advantage[row], clip, sums)
        for axis in range(size):
            noise = (action[row, axis] - means[place, axis]) * precision[axis]
            means[place, axis] = share * gradient * noise * precision[axis]
            sums[LOG_STD + axis] += gradient * (noise * noise - 1) - entropy_weight


@borrowing()
def _value_gradients(
    values: np.ndarray, loss: LossInputs, rows: np.ndarray, share: float, sums: np.ndarray
) -> None:
    targets, heads = loss.value_target, values.shape[1]
    for place, row in enumerate(rows):
        for head in range(heads):
            error = values[place, head] - targets[row, head]
            sums[_VALUE_LOSS] += error * error / heads
            values[place, head] = 2 * loss.value_weight * share * error / heads


@borrowing()
def _add_share(
    networks: Any, shares_tiles: bool, loss: LossInputs, rows: np.ndarray, sums: np.ndarray, thread: int
) -> None:
    own = rows[len(rows) * thread // len(sums) : len(rows) * (thread + 1) // len(sums)]
    share = 1 / len(rows)
    for start in range(0, len(own), TILE):
        part = own[start : start + TILE]
        for index in range(len(networks)):
            network, gradients, inputs, tiles = networks[index]
            tile = tile_of(tiles, thread)
            if index != _CRITIC or not shares_tiles:
                gather(inputs, part, tile)
            outputs = tile.outputs[: len(part) * network.outputs].reshape(len(part), network.outputs)
            run_forward(network, tile, outputs)
            if index == _CRITIC:
                _value_gradients(outputs, loss, part, share, sums[thread])
            elif len(loss.log_std):
                _gaussian_gradients(outputs, loss, part, share, sums[thread], tile.gradients[0, 0])
            else:
                _categorical_gradients(outputs, loss, part, share, sums[thread], tile.gradients[0, 0])
            run_backward(network, tile, outputs, gradients[thread])


def _add_gradients_source(
    actor: Network,
    of_actor: np.ndarray,
    actor_inputs: Inputs,
    actor_tiles: Tile,
    critic: Network,
    of_critic: np.ndarray,
    critic_inputs: Inputs,
    critic_tiles: Tile,
    shares_tiles: bool,
    loss: LossInputs,
    rows: np.ndarray,
    sums: np.ndarray,
) -> None:
    """With `shares_tiles`, the critic finds its inputs where the actor has gathered them."""
    for thread in prange(len(sums)):
        _add_share(
            ((actor, of_actor, actor_inputs, actor_tiles), (critic, of_critic, critic_inputs, critic_tiles)),
            shares_tiles,
            loss,
            rows,
            sums,
            np.intp(thread),
        )


add_gradients = cpu_kernel(_add_gradients_source, *SOURCES, parallel=True)
