"""The algorithms and rewards that the command line knows by name, and how a config becomes one."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, TypeAlias

import hydra.utils
import yaml
from hydra.core.config_store import ConfigStore

from ..algos import ALGORITHMS, PPO, SEARCHES, Agent
from ..algos.qd import Descriptor, Search
from ..core.errors import ConfigError, ScoutError, did_you_mean
from ..core.reward import Reward
from ..core.settings import Settings
from .configs import CONFIGS

Method: TypeAlias = type[Agent] | type[Search]
METHODS: dict[str, Method] = {**ALGORITHMS, **SEARCHES}
_LLM_IS_UNUSED = (
    "llm is for a reward that asks a model: reward=oni, or reward=preferences reward.teacher=model."
)


def register_algorithms() -> None:
    """Make each algorithm a choice of Hydra's `algo` group, with its keys left to the preset."""
    for name, agent in METHODS.items():
        keys = dict.fromkeys(field.name for field in dataclasses.fields(agent.Config))
        node = {"_target_": f"scoutrl.algos.{agent.__name__}", **keys}
        ConfigStore.instance().store(group="algo", name=name, node=node, provider="scoutrl")


def algorithm_keys() -> list[str]:
    return [f"algo.{field.name}" for agent in METHODS.values() for field in dataclasses.fields(agent.Config)]


def reward_configs() -> dict[str, dict[str, Any]]:
    files = sorted((CONFIGS / "reward").iterdir(), key=lambda file: file.name)
    return {
        file.name.removesuffix(".yaml"): yaml.safe_load(file.read_text(encoding="utf-8")) for file in files
    }


def build_algorithm(node: Mapping[str, Any] | str | None) -> tuple[Method, Settings]:
    """The class that `algo` names, and the settings that were chosen for it."""
    if isinstance(node, str):
        return choose("algo", node, METHODS), METHODS[node].Config()
    if not isinstance(node, Mapping | None):
        raise ConfigError(f"algo must be a name such as ppo, or hold its settings; got {node!r}.")
    chosen = dict(node or {})
    agent = locate(chosen.pop("_target_"), "algo") if "_target_" in chosen else PPO
    if not (isinstance(agent, type) and issubclass(agent, Agent | Search)):
        raise ConfigError(
            f"algo._target_ must be a subclass of scoutrl.algos.Agent or qd.Search, got {agent!r}."
        )
    if inspect.isabstract(agent):
        raise ConfigError(f"{agent.__name__} must define {' and '.join(sorted(agent.__abstractmethods__))}.")
    # Under `_target_`, the unset keys of the algorithm that Hydra's group chose are still there.
    known = {field.name for each in (agent, *METHODS.values()) for field in dataclasses.fields(each.Config)}
    return agent, agent.Config(**{str(k): v for k, v in chosen.items() if v is not None or k not in known})


def build_reward(node: Mapping[str, Any] | str | None, llm: Any = None) -> Reward | None:
    if node is None and llm is not None:
        raise ConfigError(_LLM_IS_UNUSED)
    if node is None:
        return None
    if isinstance(node, str):
        node = choose("reward", node, reward_configs())
    if not isinstance(node, Mapping) or "_target_" not in node:
        raise ConfigError(
            f"reward.* keys need a reward. Add reward= with one of: {', '.join(reward_configs())}."
        )
    if llm is None:
        return _instantiate(node, "reward")
    if "llm" not in inspect.signature(locate(node["_target_"], "reward")).parameters:
        raise ConfigError(_LLM_IS_UNUSED)
    return _instantiate(node, "reward", llm=build_model(llm))


def build_model(node: Any) -> Any:
    if not isinstance(node, Mapping) or "_target_" not in node:
        raise ConfigError(
            "Say which language model, with llm=openai, llm=anthropic, llm=local or llm=replay."
        )
    return _instantiate(node, "llm")


def build_encoder(node: Any) -> Any:
    if node is not None and not (isinstance(node, Mapping) and "_target_" in node):
        raise ConfigError(
            "Name your own network as encoder._target_=module.Class. For ours, see algo.encoder."
        )
    return None if node is None else _instantiate(node, "encoder")


def build_descriptor(node: Any) -> Descriptor | None:
    if node is None:
        return None
    descriptor = locate(node, "descriptor") if isinstance(node, str) and "." in node else None
    if not isinstance(descriptor, Descriptor):
        raise ConfigError(
            "descriptor= names your own Descriptor, as module.name. For ours, see algo.descriptor."
        )
    return descriptor


def _instantiate(node: Mapping[str, Any], group: str, **built: Any) -> Any:
    if not callable(target := locate(node["_target_"], group)):
        raise ConfigError(f"{group}._target_={node['_target_']} is not a class. Write module.Class.")
    parameters = inspect.signature(target).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in node:
            if key not in parameters and not key.startswith("_"):
                hint = did_you_mean(key, parameters) or f" Its settings are: {', '.join(parameters)}."
                raise ConfigError(f"{group}.{key} is not a setting of this {group}.{hint}")
    try:
        return hydra.utils.instantiate(node, _convert_="all", **built)
    except hydra.errors.InstantiationException as error:
        if isinstance(error.__cause__, ScoutError):
            raise error.__cause__ from None
        raise


def choose(group: str, name: str, options: Mapping[str, Any]) -> Any:
    if name not in options:
        hint = did_you_mean(name, options) or f" Choose from: {', '.join(options)}."
        raise ConfigError(f"There is no {group} named {name!r}.{hint}")
    return options[name]


def locate(target: str, group: str) -> Any:
    try:
        return hydra.utils.get_object(target)
    except (ImportError, ValueError) as error:
        raise ConfigError(f"Cannot import {target} for {group}: {error.__cause__ or error}") from error
