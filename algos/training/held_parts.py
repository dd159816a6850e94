"""Noticing that a part of an agent was replaced, while its optimisers and graphs still hold the old one."""

from typing import TypeAlias

from torch import nn

from ...core.errors import ConfigError

HeldParts: TypeAlias = dict[str, list[object]]


def held_parts(agent: object) -> HeldParts:
    """The environment, and the weights of each module, by the attribute that leads to them."""
    modules = {name: part for name, part in vars(agent).items() if isinstance(part, nn.Module)}
    parts: HeldParts = {name: list(module.parameters()) for name, module in modules.items()}
    return parts | {"env": [vars(agent)["env"]]}


def require_same_parts(agent: object, before: HeldParts) -> None:
    now = held_parts(agent)
    for name, parts in before.items():
        if list(map(id, now.get(name, ()))) != list(map(id, parts)):
            way = f"Copy the weights in instead: agent.{name}.load_state_dict(other.state_dict())."
            raise ConfigError(
                f"agent.{name}, or a part of it, was replaced, but the old one would be trained. "
                + ("Build a new agent for another environment." if name == "env" else way)
            )
