"""Tuned settings for each family of tasks, shared by Python and the command line."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ...core.env import Env

_SHORTEST_ROLLOUT = 8


@dataclass(frozen=True)
class Preset:
    num_envs: int = 8
    steps: int = 1_000_000
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Fields of the algorithm's `Config`."""
    reason: str = ""
    """For the log: which properties of the task led to the settings."""

    def on_backend(self, backend: str) -> "Preset":
        """A subclass may choose `num_envs` by the backend, which is known before anything is built."""
        return self

    def fitted_to(self, env: Env) -> "Preset":
        """A subclass may choose `settings` by the built environment."""
        return self

    def settings_for(self, num_envs: int) -> dict[str, Any]:
        """The settings for another number of environments: the rollout keeps its total size."""
        settings = dict(self.settings)
        if "rollout_steps" in settings and num_envs != self.num_envs:
            total = settings["rollout_steps"] * self.num_envs
            settings["rollout_steps"] = max(_SHORTEST_ROLLOUT, round(total / num_envs))
        return settings

    def but(self, *, num_envs: int | None = None, steps: int | None = None, **settings: Any) -> Self:
        settings = {**self.settings, **settings}
        return replace(self, num_envs=num_envs or self.num_envs, steps=steps or self.steps, settings=settings)


_SAC_SMALL = Preset(1, 20_000, {"hidden": (64, 64), "lr": 2e-3, "batch_size": 128, "warmup_steps": 1000})
_SAC_PENDULUM = _SAC_SMALL.but(hidden=(128, 128), lr=1e-3, tau=0.02)
_SAC_TOYS = {
    r"Pendulum-v\d": _SAC_PENDULUM,
    r"MountainCarContinuous-v\d": _SAC_PENDULUM.but(
        num_envs=4, steps=30_000, updates_per_step=0.25, n_step=3
    ),
    r"(CartPole|Acrobot|MountainCar)-v\d": _SAC_SMALL.but(
        num_envs=10,
        steps=100_000,
        lr=1e-3,
        updates_per_step=0.1,
        tau=0.05,
        n_step=3,
        target_entropy_share=0.2,
    ),
    r"PointMaze_.*": _SAC_SMALL.but(
        num_envs=20,
        steps=200_000,
        hidden=(128, 128),
        lr=1e-3,
        gamma=0.98,
        tau=0.02,
        batch_size=256,
        warmup_steps=6000,
        updates_per_step=0.05,
        n_step=3,
    ),
}
_SAC_FAST = Preset(16, 1_000_000).but(hidden=(128, 128), lr=1e-3, tau=0.02, updates_per_step=0.125, n_step=3)
_SAC = {"paper": _SAC_TOYS | {".*": Preset(1)}, "fast": _SAC_TOYS | {".*": _SAC_FAST}}


def sac_preset(env_name: str, style: str) -> Preset:
    return find_preset(_SAC[style], env_name) or Preset()


def find_preset(presets: Mapping[str, Preset], env_name: str) -> Preset | None:
    task = env_name.rpartition(":")[2]
    return next((preset for pattern, preset in presets.items() if re.fullmatch(pattern, task)), None)
