"""What an agent's settings ask of the machine: which device suits them, and whether they fit its memory."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from ...core.env import Env
from ...core.memory import require_memory, training_bytes
from ...core.policy.spec import PolicySettings, visible_leaves
from ...core.run.user_code import is_users_class
from ...envs.device_choice import choose_device
from ...envs.factory import make_reference
from ...envs.sources import Source

# The weights of one network from which a GPU should win. An off-policy learner uses them more at each step.
_LARGE_ON_POLICY, _LARGE_OFF_POLICY = 150_000, 50_000
_SMALL_IN_TORCH = 20_000
_STEP_BYTES = 128  # a step's action, reward and flags, and a learner's values and advantages


def agent_device(
    device: str | torch.device,
    config: PolicySettings,
    env: Source,
    backend: str,
    env_kwargs: Mapping[str, Any] | None,
    *,
    has_own_encoder: bool,
) -> torch.device:
    """`config` is what the agent would use on a CPU, and `backend` is not `auto`."""
    is_off_policy = hasattr(config, "batch_size")

    def has_large_networks() -> bool:
        limit = _LARGE_OFF_POLICY if is_off_policy else _LARGE_ON_POLICY
        later_weights = sum(inputs * outputs for inputs, outputs in itertools.pairwise(config.hidden))
        if has_own_encoder or getattr(config, "memory", "none") != "none" or later_weights > limit:
            return True
        with make_reference(env, env_kwargs=env_kwargs) as one:
            leaves = visible_leaves(one, config)
        if config.encoder == "auto" and any(leaf.kind == "image" for leaf in leaves):
            return True
        return later_weights + sum(leaf.size for leaf in leaves) * config.hidden[0] > limit

    return choose_device(device, backend, is_off_policy=is_off_policy, has_large_networks=has_large_networks)


def require_training_memory(env: Env, config: PolicySettings) -> None:
    """Refuse settings that cannot fit, before anything is built from them. A replay buffer checks its own."""
    leaves = visible_leaves(env, config)
    vector_size = sum(leaf.size for leaf in leaves if leaf.kind == "vector")
    inputs = vector_size + sum(sum(leaf.sizes) for leaf in leaves if config.encoder == "auto")
    obs_bytes = sum(leaf.size * np.dtype(leaf.dtype).itemsize for leaf in leaves)
    step_bytes = 2 * (obs_bytes + 4 * vector_size) + _STEP_BYTES  # as it comes, and as the networks read it
    networks = 1 + _count(config, "critics", 1)
    activation_bytes = networks * 4 * sum(config.hidden)
    rollout = env.num_envs * _count(config, "rollout_steps", 1)
    minibatch = min(_count(config, "minibatch_size", 0), rollout)
    batch = _count(config, "batch_size", 0)

    weight_settings = "algo.hidden or algo.critics" if networks > 3 else "algo.hidden"
    rollout_settings = "num_envs or algo.rollout_steps" if rollout > env.num_envs else "num_envs"
    needs = {
        weight_settings: networks * training_bytes([inputs, *config.hidden]),
        rollout_settings: rollout * (step_bytes + 4 * max(config.hidden)),
        "algo.minibatch_size": minibatch * activation_bytes,
        "algo.batch_size": batch * (step_bytes + activation_bytes),
        "algo.n_step or algo.batch_size": batch * (_count(config, "n_step", 1) - 1) * step_bytes,
    }
    require_memory(sum(needs.values()), env.device, "Training", max(needs, key=needs.__getitem__))


def has_large_torch_layers(reward: nn.Module) -> bool:
    """Whether torch itself has enough to do in `reward` to need threads.

    The kernels run ours, but for images.
    """
    return any(
        isinstance(module, nn.Conv2d)
        or (
            is_users_class(type(module))
            and sum(each.numel() for each in module.parameters()) > _SMALL_IN_TORCH
        )
        for module in reward.modules()
    )


def _count(config: PolicySettings, name: str, default: int) -> int:
    """A user's algorithm may lack the setting, or mean something else by it."""
    value = getattr(config, name, default)
    return value if isinstance(value, int) else default
