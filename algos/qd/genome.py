"""A small network as one vector of genes."""

import itertools
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from ...core.actions import ActionScaler, ActionSpec
from ...core.env import ACTION_MASK, Env
from ...core.errors import ConfigError, TrainingError
from ...core.nn.features import Preprocessor
from ...core.nn.moments import is_constant
from ...core.nn.networks import seeded_initialization
from ...core.policy import Policy
from ...core.policy.spec import PolicySpec
from ...core.rollout.recording import random_actions
from ...core.seeding import make_generator
from ...core.spaces import observation_leaves
from ...core.tree import Tree
from .search import Array, Ranges, finite

Layers: TypeAlias = list[tuple[Tensor, Tensor]]
RAW: Ranges = ((-1.0, 1.0),)


class Network:
    """Each layer is tanh((W x + b) / 2), with one bias b for the layer, or with `unit_biases` for each unit.

    `obs_ranges` has the values of each observed number that are seen as -1 and 1, or one pair for all.
    A continuous action is the last layer scaled to its bounds; a discrete one is its largest unit.
    """

    def __init__(self, spec: PolicySpec, obs_ranges: Ranges = RAW, unit_biases: bool = False) -> None:
        self.spec, self.unit_biases = spec, unit_biases
        outputs = spec.action.size if spec.action.continuous else sum(spec.action.sizes)
        self.widths = (sum(leaf.size for leaf in spec.leaves), *spec.hidden, outputs)
        self.size = sum(
            inputs * units + self._biases(units) for inputs, units in itertools.pairwise(self.widths)
        )
        if len(obs_ranges) not in (1, self.widths[0]):
            raise ConfigError(
                f"algo.obs_ranges has {len(obs_ranges)} pairs, but {self.widths[0]} numbers are observed."
            )
        self.obs_ranges = obs_ranges
        low, high = np.broadcast_to(obs_ranges, (self.widths[0], 2)).T
        self.shift_and_scale = np.stack([(low + high) / 2, 2 / (high - low)])
        self._preprocessor = Preprocessor(spec.leaves, flat=True, normalize=False)

    def layers(self, genomes: Tensor) -> Layers:
        """Weights, (genomes, units, inputs), and biases, (genomes, 1, 1 or units), both halved."""
        pairs = list(itertools.pairwise(self.widths))
        parts = (genomes / 2).split(
            [n for inputs, units in pairs for n in (inputs * units, self._biases(units))], 1
        )
        return [
            (weight.unflatten(1, (units, inputs)), bias.unsqueeze(1))
            for (inputs, units), weight, bias in zip(pairs, parts[::2], parts[1::2], strict=True)
        ]

    def genomes_of(self, layers: Layers, count: int) -> Array:
        """The opposite of `layers`, where all genomes have the same weights, and may have the same biases."""
        parts = [part.expand(count, -1) for weight, bias in layers for part in (weight.flatten(), bias)]
        return 2 * torch.cat(parts, 1).numpy(force=True)

    def inputs(self, obs: Tree) -> Tensor:
        """A batch of observations, as the first layer sees them."""
        values = self._preprocessor(obs).dense
        shift, scale = torch.from_numpy(self.shift_and_scale).to(values.device)
        inputs: Tensor = (values - shift) * scale
        return inputs

    def outputs(self, layers: Layers, inputs: Tensor) -> Tensor:
        """The last layer before its tanh, for inputs of shape (genomes, rows, size)."""
        for depth, (weight, bias) in enumerate(layers):
            inputs = torch.baddbmm(bias, inputs.tanh() if depth else inputs, weight.mT)
        return inputs

    def actions(self, layers: Layers, inputs: Tensor, mask: Tensor | None) -> Tensor:
        """Each genome's action for its own row of `inputs`, in a policy's form."""
        outputs = self.outputs(layers, inputs.unsqueeze(1)).squeeze(1)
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
        shift, scale = torch.from_numpy(self.shift_and_scale)
        first = hidden[0][0][0] * scale
        weights = {"torso.input.weight": first.T, "torso.input.bias": hidden[0][1][0, 0] - first @ shift}
        for depth, layer in enumerate(hidden[1:]):
            weights |= {
                f"torso.layers.{depth}.weight": layer[0][0],
                f"torso.layers.{depth}.bias": layer[1][0, 0],
            }
        sizes = self.spec.action.sizes
        # A continuous head has more rows for the log std, and a discrete one pads each part to the longest.
        head, rows = "head.moments", np.arange(self.widths[-1])
        if sizes:
            head, rows = "head.logits", np.flatnonzero(np.arange(max(sizes)) < np.array(sizes)[:, None])
        state = policy.state_dict()
        state[f"{head}.weight"].zero_()[torch.from_numpy(rows)] = weight[0]
        state[f"{head}.bias"].zero_()[torch.from_numpy(rows)] = bias[0, 0]
        for name, values in weights.items():
            state[name].copy_(values)
        return policy

    def _biases(self, units: int) -> int:
        return units if self.unit_biases else 1


def network_spec(env: Env, hidden: tuple[int, ...]) -> PolicySpec:
    leaves = tuple(leaf for leaf in observation_leaves(env.observation_space) if leaf.kind != "text")
    if not leaves:
        raise ConfigError(f"Evolved policies read no texts, and {env.name} offers nothing else.")
    action = ActionSpec.of(env.action_space)
    return PolicySpec(
        leaves=leaves,
        action=action,
        hidden=hidden,
        activation="tanh",
        encoder="flat",
        normalize_obs=False,
        squashed=action.continuous,
        masked=ACTION_MASK in env.fields,
        greedy_only=True,
        machine=env.machine,
        float64=True,
    )


def observed_ranges(env: Env, spec: PolicySpec, steps: int) -> Array:
    """The lowest and highest value of each observed number under random play, shape (numbers, 2)."""
    preprocessor = Preprocessor(spec.leaves, flat=True, normalize=False)
    to_env, generator = ActionScaler(spec.action).to(env.device), make_generator(0, env.device)
    lowest = highest = preprocessor(env.reset(0)).dense.clone()
    action = random_actions(to_env, env, generator)
    # Actions that change at every step cancel out, so most environments hold theirs for a while.
    holds = 2 ** (torch.arange(env.num_envs, device=env.device) % (1 if spec.masked else 8))
    for step in range(1, steps + 1):
        seen = preprocessor(env.step(action).obs).dense
        lowest, highest = lowest.minimum(seen), highest.maximum(seen)
        changes = step % holds == 0
        action[changes] = random_actions(to_env, env, generator)[changes]
    env.check()
    lowest, highest = lowest.amin(0).double(), highest.amax(0).double()
    if not (highest - lowest).isfinite().all():
        raise TrainingError(f"{env.name} returned a non-finite observation.")
    # A constant shows no unit, so a later move is measured against its own size.
    margin = is_constant(lowest, highest, torch.float32) * highest.abs().clamp(min=1)
    return torch.stack([lowest - margin, highest + margin], 1).cpu().numpy()
