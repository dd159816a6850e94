"""Saving and restoring whatever an object holds, so that no algorithm or reward lists its own parts."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .env import Env


def save_state(owner: object) -> dict[str, Any]:
    """The state of each attribute that is a tensor or has a `state_dict`, and of all generators within."""
    parts = {name: part if isinstance(part, Tensor) else part.state_dict() for name, part in _parts(owner)}
    random = {name: (each.device.type, each.get_state()) for name, each in generators(owner).items()}
    return {"parts": parts, "generators": random}


def load_state(owner: object, state: Mapping[str, Any]) -> bool:
    """Restore in place. False if the generators were saved on another kind of device, and so left alone."""
    for name, part in _parts(owner):
        if isinstance(part, Tensor):
            part.detach().copy_(state["parts"][name])
        else:
            part.load_state_dict(state["parts"][name])
    restored = True
    for name, generator in generators(owner).items():
        device_type, saved = state["generators"][name]
        if device_type == generator.device.type:
            generator.set_state(saved)
        else:
            restored = False
    return restored


def generators(owner: object) -> dict[str, torch.Generator]:
    """The generators of `owner` and of the modules that it holds, at any depth."""
    holders: list[tuple[str, object]] = [("", owner)]
    for name, part in _parts(owner):
        if isinstance(part, nn.Module):
            holders += [(f"{path}.", module) for path, module in part.named_modules(prefix=name)]
    return {
        prefix + name: value
        for prefix, holder in holders
        for name, value in vars(holder).items()
        if isinstance(value, torch.Generator)
    }


def _parts(owner: object) -> Iterator[tuple[str, Any]]:
    for name, value in vars(owner).items():
        # An environment is saved by the collector that steps it.
        if not isinstance(value, Env) and (isinstance(value, Tensor) or hasattr(value, "load_state_dict")):
            yield name, value
