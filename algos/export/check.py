"""Playing the same made-up episodes through an export and through `policy.act`."""

import copy
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ...core.env import ACTION_MASK
from ...core.errors import ScoutError
from ...core.nn.distributions import Categorical
from ...core.policy import Policy
from ...core.spaces import Leaf
from ...core.tree import tree_from_items
from ...core.words import VOCABULARY_SIZE
from .graph import (
    ACTION,
    NEXT,
    NOISE,
    PolicyGraph,
    choice_scores,
    leaf_name,
    perturbed_mode,
    state_ports,
    state_tensors,
)

Arrays: TypeAlias = dict[str, np.ndarray]
_BATCH_SIZES = (1, 5)  # neither is the size that was traced
_STEPS = 6
_TOLERANCE = 1e-3  # for memory, and for continuous actions where their range is [-1, 1]
_TIE = 1e-4  # choices whose log-probabilities are this close may swap places through rounding


class Mismatch(ScoutError):
    """An export that does not do what its policy does."""


def check_export(graph: PolicyGraph, run: Callable[[Arrays], Arrays]) -> None:
    """Raises `Mismatch` unless `run`, the exported form of `graph`, acts like the policy."""
    rng, noises = np.random.default_rng(0), list[bytes]()
    for rows in _BATCH_SIZES:
        copies = [copy.copy(graph.policy) for _ in range(rows)]  # the same weights, each in its own episode
        for policy in copies:
            policy.reset()
        state = {port.name: np.zeros((rows, *port.shape), port.dtype) for port in state_ports(graph.policy)}
        for step in range(1, _STEPS + 1):
            inputs = plausible_inputs(graph.policy, rows, rng)
            # The policy gets all the digits, so that a loss of those that matter is found.
            given = inputs | state
            outputs = run({port.name: given[port.name].astype(port.dtype) for port in graph.inputs})
            try:
                _check_layout(graph, outputs, rows)
                for row, policy in enumerate(copies):
                    _check_row(policy, _row(inputs, row), _row(outputs, row))
            except Mismatch as error:
                raise Mismatch(f"at step {step} of a batch of {rows}, {error}") from None
            state = {name: outputs[NEXT + name] for name in state}
            noises += [noise.tobytes() for noise in outputs.get(NOISE, ())]
    if len(set(noises)) < 0.9 * len(noises):
        raise Mismatch("it uses the same random numbers again and again")


def plausible_inputs(policy: Policy, rows: int, rng: np.random.Generator) -> Arrays:
    """Observations like those of training, as far as the policy remembers them, and masks."""
    inputs = {leaf_name(leaf): _plausible(policy, leaf, rows, rng) for leaf in policy.spec.leaves}
    if policy.spec.masked:
        draws = [rng.random((rows, size)) for size in policy.spec.action.sizes]
        inputs[ACTION_MASK] = np.hstack([(part > 0.5) | (part == part.max(1)[:, None]) for part in draws])
    return inputs


def _plausible(policy: Policy, leaf: Leaf, rows: int, rng: np.random.Generator) -> np.ndarray:
    shape, dtype, preprocessor = (rows, leaf.size), np.dtype(leaf.dtype), policy.preprocessor
    values: np.ndarray
    if leaf.sizes:
        values = rng.integers(leaf.sizes, size=shape) + leaf.starts
    elif leaf.kind == "text":
        words = np.arange(leaf.size) < rng.integers(1, leaf.size + 1, (rows, 1))
        values = rng.integers(1, VOCABULARY_SIZE, shape) * words
    elif leaf.kind == "image":
        values = rng.integers(256, size=shape)
    elif leaf.kind == "binary" or dtype.kind == "b":
        values = rng.integers(2, size=shape)
    elif preprocessor.normalizer is not None:
        first = sum(other.size for other in preprocessor.vectors[: preprocessor.vectors.index(leaf)])
        columns, normalizer = slice(first, first + leaf.size), preprocessor.normalizer
        values = rng.normal(normalizer.shift[columns].numpy(), 1 / normalizer.scale[columns].numpy(), shape)
    else:
        # The bounds are unknown, and a user's encoder may take a logarithm or look values up in a table.
        values = rng.random(shape) if preprocessor.custom_leaves else rng.normal(size=shape)
    if dtype.kind in "iu" and values.dtype.kind == "f":
        values = values.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype).reshape(rows, *leaf.shape)


def _row(arrays: Arrays, row: int) -> Arrays:
    return {name: values[row, ...] for name, values in arrays.items()}


def _check_layout(graph: PolicyGraph, outputs: Arrays, rows: int) -> None:
    for port in graph.outputs:
        found, wanted = (outputs[port.name].dtype.name, outputs[port.name].shape), (rows, *port.shape)
        if found != (port.dtype, wanted):
            raise Mismatch(f"{port.name} is {found[0]} {found[1]} instead of {port.dtype} {wanted}")


def _check_row(policy: Policy, inputs: Arrays, outputs: Arrays) -> None:
    observation = tree_from_items((leaf.path, inputs[leaf_name(leaf)]) for leaf in policy.spec.leaves)
    results: list[Any] = []
    with policy.register_forward_hook(lambda module, arguments, result: results.extend(result)):
        expected = policy.act(observation, deterministic=True, action_mask=inputs.get(ACTION_MASK))
    distribution, state = results
    noise = torch.tensor(outputs[NOISE][None]) if NOISE in outputs else None
    if noise is not None:
        expected = policy.to_env(perturbed_mode(distribution, noise))[0].numpy()
    if not _same_action(policy, distribution, noise, outputs[ACTION], np.asarray(expected)):
        raise Mismatch(f"its action is {outputs[ACTION]} where the policy's is {expected}")
    for port, wanted in zip(state_ports(policy), state_tensors(state), strict=True):
        difference = np.abs(outputs[NEXT + port.name] - wanted[0].double().numpy()).max()
        if not difference <= _TOLERANCE:
            raise Mismatch(f"{NEXT}{port.name} is off by {difference:.3g}")


def _same_action(
    policy: Policy, distribution: Any, noise: Tensor | None, found: np.ndarray, expected: np.ndarray
) -> bool:
    if isinstance(distribution, Categorical):
        scores, spec = choice_scores(distribution, noise)[0].numpy(), policy.spec.action
        chosen, best = (action.astype(np.int64).ravel() - spec.starts for action in (found, expected))
        if ((chosen < 0) | (chosen >= spec.sizes)).any():
            return False
        parts = np.arange(spec.size)
        return bool((np.abs(scores[parts, chosen] - scores[parts, best]) <= _TIE).all())
    # Scaling both ends of the tolerance also allows for an integer action that is rounded the other way.
    action = perturbed_mode(distribution, noise)
    margin = _TOLERANCE * action.abs().clamp(min=1)
    slack = (policy.to_env(action + margin).double() - policy.to_env(action - margin).double())[0].numpy()
    return bool((np.abs(found.astype(np.float64) - expected) <= slack + 1e-6 * np.abs(expected)).all())
