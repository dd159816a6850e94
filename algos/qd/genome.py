"""A small network as one vector of genes."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.actions import ActionSpec
from ...core.env import ACTION_MASK, Env
from ...core.errors import ConfigError
from ...core.networks import seeded_initialization
from ...core.policy import Policy
from ...core.policy_spec import PolicySpec
from ...core.spaces import observation_leaves
from .search import Array, finite


class Network:
    """Each layer is tanh((W x + b) / 2), with one bias b for the whole layer, over the raw observation.

    A continuous action is the last layer scaled to its bounds; a discrete one is its largest unit.
    """

    def __init__(self, spec: PolicySpec) -> None:
        self.spec = spec
        outputs = spec.action.size if spec.action.continuous else sum(spec.action.sizes)
        self.widths = (sum(leaf.size for leaf in spec.leaves), *spec.hidden, outputs)
        self.size = sum(inputs * units + 1 for inputs, units in itertools.pairwise(self.widths))

    @classmethod
    def for_env(cls, env: Env, hidden: tuple[int, ...]) -> "Network":
        leaves = tuple(leaf for leaf in observation_leaves(env.observation_space) if leaf.kind != "text")
        if not leaves:
            raise ConfigError(f"Evolved policies read no texts, and {env.name} offers nothing else.")
        action = ActionSpec.of(env.action_space)
        spec = PolicySpec(leaves=leaves, action=action, hidden=hidden, activation="tanh", encoder="flat")
        return cls(
            dataclasses.replace(
                spec,
                normalize_obs=False,
                squashed=action.continuous,
                masked=ACTION_MASK in env.fields,
                greedy_only=True,
                float64=True,
            )
        )

    def layers(self, genomes: Any) -> Iterator[tuple[Any, Any]]:
        """Weights of shape (genomes, units, inputs) and biases of shape (genomes, 1, 1), both halved."""
        start = 0
        for inputs, units in itertools.pairwise(self.widths):
            end = start + inputs * units
            yield genomes[:, start:end].reshape(-1, units, inputs) / 2, genomes[:, end, None, None] / 2
            start = end + 1

    def actions(self, layers: list[tuple[Tensor, Tensor]], inputs: Tensor, mask: Tensor | None) -> Tensor:
        """Each genome's action for its own row of `inputs`, in a policy's form."""
        units = inputs.double().unsqueeze(2)
        for weight, bias in layers[:-1]:
            units = torch.baddbmm(bias, weight, units).tanh_()
        outputs = torch.baddbmm(layers[-1][1], layers[-1][0], units).squeeze(2)
        if self.spec.action.continuous:
            return outputs.tanh_()
        if mask is not None:
            outputs.masked_fill_(~mask, -torch.inf)
        return torch.stack([part.argmax(1) for part in outputs.split(list(self.spec.action.sizes), 1)], 1)

    def policy(self, genome: Array) -> Policy:
        """The same network as a `Policy`, which can be saved, evaluated and exported."""
        *hidden, (weight, bias) = self.layers(torch.from_numpy(finite("genome", genome, (self.size,))[None]))
        with seeded_initialization(0):
            policy = Policy(self.spec)
        weights = {"torso.input.weight": hidden[0][0][0].T, "torso.input.bias": hidden[0][1][0, 0]}
        for depth, layer in enumerate(hidden[1:]):
            weights |= {
                f"torso.layers.{depth}.weight": layer[0][0],
                f"torso.layers.{depth}.bias": layer[1][0, 0],
            }
        sizes = self.spec.action.sizes
        # A continuous head has further rows for the spread, and a discrete one pads each part to the longest.
        head, rows = "head.moments", np.arange(self.widths[-1])
        if sizes:
            head, rows = "head.logits", np.flatnonzero(np.arange(max(sizes)) < np.array(sizes)[:, None])
        state = policy.state_dict()
        state[f"{head}.weight"].zero_()[torch.from_numpy(rows)] = weight[0]
        for name, values in (weights | {f"{head}.bias": bias[0, 0]}).items():
            state[name].copy_(values)
        return policy
