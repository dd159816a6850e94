"""The gradient of PPO's loss at the networks' outputs, a row at a time, for the CPU and for CUDA.

This is the one place where a loss is written a second time. `PPO.loss` is the definition.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

POLICY_METRICS = ("policy_loss", "entropy", "approx_kl", "clip_fraction")
_POLICY_LOSS, _ENTROPY, _APPROX_KL, _CLIP_FRACTION, LOG_STD = range(5)
"""The columns of `terms`. From `LOG_STD` on, they hold the gradient of `log_std`."""
LOG_SQRT_TWO_PI = np.float32(0.5 * math.log(2 * math.pi))
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


class PolicyLoss(NamedTuple):
    """The first four have a row for each of the minibatch's.

    `order` says where those are in the next four.
    """

    outputs: Any
    of_outputs: Any
    terms: Any
    """Their means are the metrics."""
    order: Any
    action: Any
    log_prob: Any
    advantage: Any
    mask: Any
    """Without columns if every action is legal."""
    head: Any
    """The number of choices in each part of a discrete action, or `log_std`."""
    clip: Any
    entropy_weight: Any


class ValueLoss(NamedTuple):
    outputs: Any
    of_outputs: Any
    terms: Any
    order: Any
    target: Any
    weight: Any


@register_jitable(forceinline=True, error_model="numpy")
def _surrogate_gradient(place: int, log_prob: Any, loss: PolicyLoss) -> Any:
    """The gradient of the clipped loss with respect to the action's log-probability."""
    log_ratio, advantage = log_prob - loss.log_prob[loss.order[place]], loss.advantage[loss.order[place]]
    ratio = math.exp(log_ratio)
    is_clipped = abs(ratio - _ONE) > loss.clip
    free = ratio * advantage
    clipped = (_ONE + math.copysign(loss.clip, log_ratio)) * advantage if is_clipped else free
    loss.terms[place, _POLICY_LOSS] = -clipped if clipped < free else -free
    loss.terms[place, _APPROX_KL] = ratio - _ONE - log_ratio
    loss.terms[place, _CLIP_FRACTION] = is_clipped
    return _ZERO if clipped < free else -free


@register_jitable(forceinline=True, error_model="numpy")
def softmax(
    logits: Any, result: Any, place: int, first: int, count: int, mask: Any, row: int, legal: int
) -> Any:
    """Of `count` logits from the column `first` on, whose mask starts at `legal`. Returns their logsumexp."""
    highest, total = np.float32(-np.inf), _ZERO
    for choice in range(count):
        value = logits[place, first + choice]
        highest = value if value > highest and (mask.shape[1] == 0 or mask[row, legal + choice]) else highest
    for choice in range(count):
        is_legal = mask.shape[1] == 0 or mask[row, legal + choice]
        result[place, first + choice] = (
            math.exp(logits[place, first + choice] - highest) if is_legal else _ZERO
        )
        total += result[place, first + choice]
    share = _ONE / total
    for choice in range(count):
        result[place, first + choice] *= share
    return highest + math.log(total)


@register_jitable(forceinline=True, error_model="numpy")
def categorical_row(place: int, loss: PolicyLoss) -> None:
    logits, result, sizes, row = loss.outputs, loss.of_outputs, loss.head, loss.order[place]
    choices, share = logits.shape[1] // len(sizes), _ONE / np.float32(len(logits))
    log_prob, entropy, legal = _ZERO, _ZERO, 0
    for part in range(len(sizes)):
        first = part * choices
        log_total = softmax(logits, result, place, first, sizes[part], loss.mask, row, legal)
        log_prob += logits[place, first + loss.action[row, part]] - log_total
        entropy += log_total
        legal += sizes[part]
    gradient = _surrogate_gradient(place, log_prob, loss)
    for part in range(len(sizes)):
        first, expected = part * choices, _ZERO
        for choice in range(first, first + sizes[part]):
            expected += result[place, choice] * logits[place, choice]
        for choice in range(first, first + sizes[part]):
            result[place, choice] *= share * (
                loss.entropy_weight * (logits[place, choice] - expected) - gradient
            )
        result[place, first + loss.action[row, part]] += share * gradient
        entropy -= expected
    loss.terms[place, _ENTROPY] = entropy


@register_jitable(forceinline=True, error_model="numpy")
def gaussian_row(place: int, loss: PolicyLoss) -> None:
    means, result, log_std, row = loss.outputs, loss.of_outputs, loss.head, loss.order[place]
    log_peak, distance = _ZERO, _ZERO
    for axis in range(len(log_std)):
        result[place, axis] = precision = math.exp(-log_std[axis])
        noise = (loss.action[row, axis] - means[place, axis]) * precision
        log_peak -= log_std[axis] + LOG_SQRT_TWO_PI
        distance += noise * noise
    gradient = _surrogate_gradient(place, log_peak - _HALF * distance, loss)
    for axis in range(len(log_std)):
        noise = (loss.action[row, axis] - means[place, axis]) * result[place, axis]
        result[place, axis] *= gradient * noise / np.float32(len(means))
        loss.terms[place, LOG_STD + axis] = gradient * (noise * noise - _ONE) - loss.entropy_weight
    loss.terms[place, _ENTROPY] = _HALF * np.float32(len(log_std)) - log_peak


@register_jitable(forceinline=True, error_model="numpy")
def value_row(place: int, loss: ValueLoss) -> None:
    heads, squares = loss.outputs.shape[1], _ZERO
    for head in range(heads):
        error = loss.outputs[place, head] - loss.target[loss.order[place], head]
        loss.of_outputs[place, head] = (
            (loss.weight + loss.weight) * error / np.float32(heads * len(loss.outputs))
        )
        squares += error * error
    loss.terms[place] = squares / np.float32(heads)
