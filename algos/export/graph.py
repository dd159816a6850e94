"""A policy as one function from named tensors to named tensors, which is what exporters can trace."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...core.env import ACTION_MASK
from ...core.errors import ConfigError
from ...core.nn.distributions import Categorical
from ...core.policy import Policy
from ...core.policy.policy import PolicyState
from ...core.spaces import Leaf, tensor_dtype
from ...core.tree import tree_from_items

ACTION, NOISE, MEMORY, NEXT = "action", "noise", "memory", "next_"
_EDGE = 2.0**-24  # the spacing of float32 just below 1


class Port(NamedTuple):
    """An input or output. `shape` leaves out the batch axis."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    meaning: str = ""


def leaf_name(leaf: Leaf, root: str = "observation") -> str:
    return ".".join(map(str, (root, *leaf.path)))


def state_ports(policy: Policy) -> list[Port]:
    """In the order of `state_tensors`."""
    policy = policy.stateful_part
    memory = [(MEMORY, "float32", (policy.memory.size,))] if policy.memory.size else []
    frames = [
        (leaf_name(leaf, "frames"), "uint8", (policy.frames.depth, *leaf.shape))
        for leaf in policy.frames.images
    ]
    return [
        Port(name, dtype, shape, f"zeros at an episode's start, then {NEXT}{name}")
        for name, dtype, shape in memory + frames
    ]


def state_tensors(state: PolicyState) -> list[Tensor]:
    return [part for part in (state.memory, *state.frames) if part is not None]


def input_ports(policy: Policy, float64: bool) -> list[Port]:
    """Without `float64`, observations of that type come as float32."""
    ports = []
    for leaf in policy.spec.leaves:
        dtype = "float32" if leaf.dtype == "float64" and not float64 else leaf.dtype
        ports.append(
            Port(leaf_name(leaf), dtype, leaf.shape, "the numbers of the words" * (leaf.kind == "text"))
        )
    names = [port.name for port in ports]
    for name in names:
        if names.count(name) > 1:
            raise ConfigError(f"Two parts of the observation would be exported as {name}. Rename a key.")
    if policy.spec.masked:
        ports.append(Port(ACTION_MASK, "bool", (sum(policy.spec.action.sizes),), "true where legal"))
    return ports + state_ports(policy)


def output_ports(policy: Policy, greedy: bool) -> list[Port]:
    action = policy.spec.action
    ports = [Port(ACTION, action.dtype, action.shape, "greedy" if greedy else "sampled")]
    ports += [Port(NEXT + port.name, port.dtype, port.shape) for port in state_ports(policy)]
    if not greedy:
        shape = (action.size,) if action.continuous else (action.size, max(action.sizes))
        ports.append(Port(NOISE, "float32", shape, "the random numbers behind the action; safe to ignore"))
    return ports


class PolicyGraph(nn.Module):
    """A graph that samples draws its own noise and also returns it, so that each action can be checked."""

    def __init__(self, policy: Policy, greedy: bool, float64: bool = True) -> None:
        super().__init__()
        self.policy, self.greedy = policy, greedy
        self.inputs, self.outputs = input_ports(policy, float64), output_ports(policy, greedy)
        self.eval()

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        policy = self.policy
        obs = tree_from_items(
            (leaf.path, _cast(inputs[leaf_name(leaf)], tensor_dtype(leaf.dtype)))
            for leaf in policy.spec.leaves
        )
        frames = tuple(inputs[leaf_name(leaf, "frames")] for leaf in policy.stateful_part.frames.images)
        distribution, state = policy(obs, PolicyState(inputs.get(MEMORY), frames), inputs.get(ACTION_MASK))
        noise = None if self.greedy else _draw_noise(distribution)
        action = policy.to_env(perturbed_mode(distribution, noise))
        results = [_cast(action, getattr(torch, policy.spec.action.dtype)), *state_tensors(state)]
        results += [] if noise is None else [noise]
        return {port.name: result for port, result in zip(self.outputs, results, strict=True)}


def perturbed_mode(distribution: Any, noise: Tensor | None) -> Tensor:
    """The action, in the policy's form, that `noise` selects. Without noise it is the greedy one."""
    if isinstance(distribution, Categorical):
        return choice_scores(distribution, noise).argmax(2)
    if noise is not None:
        shifted = distribution.mean + distribution.log_std.exp() * noise
        distribution = type(distribution)(shifted, distribution.log_std)
    return distribution.mode()


def choice_scores(distribution: Categorical, noise: Tensor | None) -> Tensor:
    """Shape (batch, parts, choices). The best score wins."""
    log_probs = distribution.log_probs.permute(2, 0, 1)
    return log_probs if noise is None else log_probs + noise


def _draw_noise(distribution: Any) -> Tensor:
    if not isinstance(distribution, Categorical):
        return torch.randn_like(distribution.mean)
    # The Gumbel-max trick. With bounded noise a masked choice cannot win, however a runtime rounds.
    uniform = torch.rand_like(choice_scores(distribution, None)).clamp(_EDGE, 1 - _EDGE)
    return -(-uniform.log()).log()


def _cast(values: Tensor, dtype: torch.dtype) -> Tensor:
    return values if values.dtype == dtype else values.to(dtype)
