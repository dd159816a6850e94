"""Turning a Stable-Baselines3 agent into a policy of ours, by rearranging its weights."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...core.actions import ActionScaler, ActionSpec
from ...core.errors import ConfigError, StorageError
from ...core.nn.networks import Activation, seeded_initialization
from ...core.policy import Policy
from ...core.policy.spec import PolicySpec
from .archive import Unsupported, read_archive
from .normalization import find_statistics
from .spaces import read_actions, read_observations

_PPO, _SAC = "stable_baselines3.common.policies", "stable_baselines3.sac.policies"
_ACTIVATIONS: dict[str, Activation] = {
    "torch.nn.modules.activation.Tanh": "tanh",
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.ELU": "elu",
}
_PLAIN_EXTRACTORS = [
    f"stable_baselines3.common.torch_layers.{name}Extractor" for name in ("Flatten", "Combined")
]
# Critics, and the layers that only shape gSDE's noise, play no part in choosing an action.
_NOT_FOR_ACTING = re.compile(r"critic|value_net|mlp_extractor\.value_net|(actor\.)?sde_features_extractor")
_SAC_MEAN_LIMIT = 2.0  # the default of `clip_mean`, which applies only with gSDE


class _Linear(NamedTuple):
    weight: Tensor
    bias: Tensor


def load_sb3_agent(file: Path) -> Policy:
    data, weights = read_archive(file)
    try:
        policy = _convert(
            file, data, {key: weights[key] for key in weights if not _NOT_FOR_ACTING.match(key)}
        )
    except Unsupported as error:
        raise ConfigError(f"Cannot load the Stable-Baselines3 agent {file}: {error}") from None
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise StorageError(
            f"{file} is damaged: its description is incomplete or misfits its weights."
        ) from error
    if not all(values.isfinite().all() for values in policy.parameters()):
        raise StorageError(f"{file} holds weights that are not finite.")
    return policy


def _convert(file: Path, data: dict[str, Any], weights: dict[str, Tensor]) -> Policy:
    """Each weight is taken out of `weights` as it is used, so that none can be overlooked."""
    module, options = data["policy_class"]["__module__"], data["policy_kwargs"]
    if module not in (_PPO, _SAC):
        raise Unsupported(f"its policy comes from {module}; only PPO, A2C and SAC can be read.")
    _require_plain_features(options, weights)
    is_sac, is_gsde = module == _SAC, bool(data.get("use_sde"))
    squashed = is_sac or bool(options.get("squash_output"))
    if squashed and not (is_sac or is_gsde):
        raise Unsupported("it has squash_output without gSDE, so its actions ignore their bounds.")
    leaves, action = read_observations(data["observation_space"]), read_actions(data["action_space"])
    activation = _activation(options, default="relu" if is_sac else "tanh")
    mean_limit = float(options.get("clip_mean", _SAC_MEAN_LIMIT)) if is_sac and is_gsde else 0.0

    # Before version 1.8, PPO's policy and value could share their first layers.
    stacks = ["actor.latent_pi"] if is_sac else ["mlp_extractor.shared_net", "mlp_extractor.policy_net"]
    hidden = [layer for stack in stacks for layer in _take_stack(weights, stack)]
    output = _take(weights, ("actor.mu.0" if mean_limit > 0 else "actor.mu") if is_sac else "action_net")
    if len(output.bias) != (sum(action.sizes) if not _is_binary(data) and action.sizes else action.size):
        raise ValueError("the last layer does not fit the actions")
    head = {}
    if is_gsde:
        del weights["actor.log_std" if is_sac else "log_std"]
    if squashed:
        log_std = _Linear(*map(torch.zeros_like, output)) if is_gsde else _take(weights, "actor.log_std")
        name, output = "moments", _Linear(*map(torch.cat, zip(output, log_std, strict=True)))
    elif action.continuous:
        fixed_log_std = torch.zeros(action.size) if is_gsde else weights.pop("log_std")
        name, (output, head["log_std"]) = "mean", _in_unit_range(output, fixed_log_std, action)
    else:
        name, output = "logits", _padded_logits(output, action)
    if weights:
        raise Unsupported(f"it has weights that a plain MLP does not, such as {next(iter(weights))}.")
    if not hidden:
        activation, (hidden, output) = "relu", _with_hidden_layer(output)
    widths = [sum(sum(leaf.sizes) or leaf.size for leaf in leaves), *(len(layer.bias) for layer in hidden)]
    if [layer.weight.shape[1] for layer in (*hidden, output)] != widths:
        raise ValueError("the layers do not fit together")

    statistics = find_statistics(file, data, leaves, is_sac)
    spec = PolicySpec(
        leaves=leaves,
        action=action,
        hidden=tuple(widths[1:]),
        activation=activation,
        normalize_obs=statistics is not None,
        squashed=squashed,
        mean_limit=mean_limit if mean_limit > 0 else None,
        greedy_only=is_gsde,
    )
    with seeded_initialization(0):
        policy = Policy(spec)
    if statistics and (normalizer := policy.preprocessor.normalizer):
        statistics.load_into(normalizer, policy.preprocessor.vectors)
    _load_input_layer(policy, hidden[0])
    for layer, source in zip(policy.torso.layers, hidden[1:], strict=True):
        layer.load_state_dict(source._asdict())
    policy.head.load_state_dict(head | {f"{name}.weight": output.weight, f"{name}.bias": output.bias})
    return policy


def _is_binary(data: dict[str, Any]) -> bool:
    return "MultiBinary" in data["action_space"][":type:"]


def _class_name(printed: Any) -> str:
    return re.sub(r"^<class '(.*)'>$", r"\1", str(printed))


def _require_plain_features(options: dict[str, Any], weights: dict[str, Tensor]) -> None:
    extractor = _class_name(options.get("features_extractor_class", _PLAIN_EXTRACTORS[0]))
    if extractor not in _PLAIN_EXTRACTORS:
        raise Unsupported(f"it needs the code of its features extractor, {extractor}; only MLPs can be read.")
    if any("features_extractor." in name for name in weights):
        raise Unsupported("it has a CNN or another learned features extractor; only MLPs can be read.")


def _activation(options: dict[str, Any], default: Activation) -> Activation:
    if "activation_fn" not in options:
        return default
    name = _class_name(options["activation_fn"])
    if name not in _ACTIVATIONS:
        raise Unsupported(f"its activation is {name}; only Tanh, ReLU and ELU can be read.")
    return _ACTIVATIONS[name]


def _take(weights: dict[str, Tensor], name: str) -> _Linear:
    layer = _Linear(weights.pop(f"{name}.weight"), weights.pop(f"{name}.bias"))
    if layer.weight.ndim != 2 or layer.bias.shape != layer.weight.shape[:1]:
        raise ValueError(f"{name} is not a linear layer")
    return layer


def _take_stack(weights: dict[str, Tensor], name: str) -> list[_Linear]:
    """The linear layers of a `Sequential` in which each is followed by an activation."""
    layers: list[_Linear] = []
    while f"{name}.{2 * len(layers)}.weight" in weights:
        layers.append(_take(weights, f"{name}.{2 * len(layers)}"))
    return layers


def _in_unit_range(mean: _Linear, log_std: Tensor, action: ActionSpec) -> tuple[_Linear, Tensor]:
    """Their Gaussian is in the environment's units, and ours is scaled to the bounds afterwards."""
    scaler = ActionScaler(action)
    offset, scale = scaler.offset.float(), scaler.scale.where(scaler.scale > 0, 1).float()
    return _Linear(mean.weight / scale[:, None], (mean.bias - offset) / scale), log_std - scale.log()


def _padded_logits(logits: _Linear, action: ActionSpec) -> _Linear:
    """Our head has equally many logits for each part of the action."""
    used = torch.arange(max(action.sizes)) < torch.tensor(action.sizes)[:, None]
    if len(logits.bias) < sum(action.sizes):  # MultiBinary: the log-odds of 1, against a logit of 0 for 0
        used[:, 0] = False
    padded = _Linear(torch.zeros(used.numel(), logits.weight.shape[1]), torch.zeros(used.numel()))
    padded.weight[used.flatten()], padded.bias[used.flatten()] = logits
    return padded


def _with_hidden_layer(linear: _Linear) -> tuple[list[_Linear], _Linear]:
    """Our policies have at least one, so write a linear policy y as relu(y) - relu(-y)."""
    identity = torch.eye(len(linear.bias))
    both_signs = _Linear(*(torch.cat([values, -values]) for values in linear))
    return [both_signs], _Linear(torch.cat([identity, -identity], 1), torch.zeros_like(linear.bias))


def _load_input_layer(policy: Policy, layer: _Linear) -> None:
    """Their inputs come in the order of the keys, and ours are grouped by kind."""
    leaves, features = policy.spec.leaves, policy.preprocessor
    blocks = layer.weight.T.split([sum(leaf.sizes) or leaf.size for leaf in leaves])
    rows = dict(zip(leaves, blocks, strict=True))
    state = {f"tables.{index}.weight": rows[leaf] for index, leaf in enumerate(features.large)}
    if dense := features.vectors + features.binaries + features.small:
        state["weight"] = torch.cat([rows[leaf] for leaf in dense])
    policy.torso.input.load_state_dict(state | {"bias": layer.bias})
