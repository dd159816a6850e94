"""Tuned settings for learning from datasets. Other tasks get the defaults, which follow the papers."""

import dataclasses
from typing import Any

from ...core.settings import Settings
from ..presets import Preset, find_preset

_GENERAL = Preset(8, 100_000)
_SMALL = Preset(8, 10_000, {"hidden": (64, 64), "lr": 1e-3, "tau": 0.02, "proposals": 3})
_OFFLINE = {
    r"(Pendulum|CartPole|Acrobot|MountainCar|MountainCarContinuous)-v\d": _SMALL,
    r"PointMaze_.*": _SMALL,
    "": _GENERAL.but(holdout=0.1),
}
_RLPD: dict[str, Preset] = {}


def offline_preset(config: type[Settings], env_name: str) -> Preset:
    """One table serves all the algorithms, and each takes the settings that it has."""
    preset = find_preset(_OFFLINE, env_name) or _GENERAL
    names = {field.name for field in dataclasses.fields(config)}
    settings: dict[str, Any] = {key: value for key, value in preset.settings.items() if key in names}
    return dataclasses.replace(preset, settings=settings)


def rlpd_preset(env_name: str) -> Preset:
    return find_preset(_RLPD, env_name) or Preset(1, 250_000)
