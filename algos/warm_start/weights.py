"""Putting one policy's weights into another, which may have another kind of last layer."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ...core.errors import ConfigError
from ...core.policy import Policy
from ...core.policy.residual import ResidualPolicy
from ...core.policy.spec import PolicySpec
from ...core.spaces import Leaf
from ...core.tree import path_name
from ..training.origin import weights_digest

_INPUT_SETTINGS = ("frame_stack", "memory", "previous_step", "turn_steps")
SHAPE_SETTINGS = ("hidden", "activation", "encoder", "image_encoder", "normalize_obs", *_INPUT_SETTINGS)
"""The settings that a `PolicySpec` has under the same names."""

_LOG_STD = math.log(0.2)  # for a source whose noise does not carry over


def mismatches(source: PolicySpec, target: PolicySpec) -> Iterator[str]:
    """Each reason why a policy of the second kind could not act as one of the first does, even if taught."""
    for name in _INPUT_SETTINGS:
        if (theirs := getattr(source, name)) != (ours := getattr(target, name)):
            yield f"its algo.{name} is {theirs}, and this agent's {ours}"
    if not source.action.matches(target.action):
        hint = ", inferred from a dataset (train it with env=)" * source.inferred_actions
        yield f"its actions are {_actions(source)}{hint}, and this agent's {_actions(target)}"
    if source.masked and not target.masked:
        yield "it was trained with action masks, and this task has none"
    if source.normalizers != target.normalizers:
        yield "it was trained under other NormalizeObservation or NormalizeReward wrappers"


def network_differences(source: PolicySpec, target: PolicySpec) -> Iterator[str]:
    """Each reason why the weights of a policy of the first kind would not do for one of the second."""
    for name in SHAPE_SETTINGS:
        if (theirs := getattr(source, name)) != (ours := getattr(target, name)):
            yield f"its algo.{name} is {theirs}, and this agent's {ours}"
    if list(map(_layout, source.leaves)) != list(map(_layout, target.leaves)):
        yield f"it reads {_observations(source)}, and this agent {_observations(target)}"
    if source.embedded != target.embedded:
        yield "only one of the two has TD7's embedding"
    if source.action.continuous and is_bounded_by_tanh(source) != is_bounded_by_tanh(target):
        yield "its actions are clipped to their bounds, and this agent's pass through tanh"
    elif source.mean_limit != target.mean_limit:
        yield "it limits its mean as SAC with gSDE does"


def residual_mismatch(source: Policy, target: Policy) -> str | None:
    """A correction means something only on the base that it was learned for."""
    if not isinstance(source, ResidualPolicy):
        return "it is no residual policy (give it as base=)" if isinstance(target, ResidualPolicy) else None
    if not isinstance(target, ResidualPolicy):
        return "it is a residual policy, which only algo=residual can start from"
    if source.max_correction != target.max_correction:
        return f"its algo.max_correction is {source.max_correction}, and this agent's {target.max_correction}"
    theirs, ours = (
        weights_digest(base.state_dict().values()) if isinstance(base, Policy) else base.source
        for base in (source.base, target.base)
    )
    return None if theirs == ours else "it corrects another base"


def is_bounded_by_tanh(spec: PolicySpec) -> bool:
    return spec.squashed or spec.tanh_mean


def copy_policy(source: Policy, target: Policy, *, keep_noise: bool) -> None:
    """Afterwards both have the same greedy actions. With `keep_noise`, a Gaussian keeps its own log std."""
    weights, own = dict(source.state_dict()), target.state_dict()
    if source.spec.action.continuous:
        weights = _with_head_for(weights, source.spec, target.spec)
        if keep_noise and "head.log_std" in own:
            weights["head.log_std"] = own["head.log_std"]
    for name in sorted(weights.keys() | own.keys()):
        shapes = [tuple(each[name].shape) if name in each else "absent" for each in (weights, own)]
        if shapes[0] != shapes[1] and not name.endswith("normalizer.seen"):  # format 1 has none
            raise ConfigError(f"its {name} is {shapes[0]}, and this agent's {shapes[1]}")
    normalizer = target.preprocessor.normalizer
    seen = None if normalizer is None or normalizer.seen is None else normalizer.seen.clone()
    target.load_state_dict(weights)
    if normalizer is not None:
        normalizer.prepare_to_go_on(seen)


def _with_head_for(weights: dict[str, Tensor], source: PolicySpec, target: PolicySpec) -> dict[str, Tensor]:
    """A squashed Gaussian's layer has rows for the mean, then for the log std. A plain one has a vector."""
    size = source.action.size
    if source.squashed and target.squashed and not source.greedy_only:
        return weights
    layer = "head.moments" if source.squashed else "head.mean"
    weight, bias = (weights.pop(f"{layer}.{name}")[:size] for name in ("weight", "bias"))
    log_std = weights.pop("head.log_std", None)
    if log_std is None or source.greedy_only:
        log_std = torch.full_like(bias, _LOG_STD)
    if not target.squashed:
        return weights | {"head.mean.weight": weight, "head.mean.bias": bias, "head.log_std": log_std}
    return weights | {
        "head.moments.weight": torch.cat([weight, torch.zeros_like(weight)]),
        "head.moments.bias": torch.cat([bias, log_std]),
    }


def _layout(leaf: Leaf) -> tuple[object, ...]:
    return leaf.path, leaf.kind, leaf.shape, leaf.sizes, leaf.starts


def _observations(spec: PolicySpec) -> str:
    return ", ".join(f"{path_name(leaf.path)} as a {leaf.kind} of shape {leaf.shape}" for leaf in spec.leaves)


def _actions(spec: PolicySpec) -> str:
    action = spec.action
    return f"from {action.low} to {action.high}" if action.continuous else f"choices among {action.sizes}"
