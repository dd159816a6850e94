"""Tuned settings for each family of tasks, shared by Python and the command line."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_SHORTEST_ROLLOUT = 8


@dataclass(frozen=True)
class Preset:
    num_envs: int = 8
    steps: int = 1_000_000
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Fields of the algorithm's `Config`."""

    def settings_for(self, num_envs: int) -> dict[str, Any]:
        """The settings for another number of environments: the rollout keeps its total size."""
        settings = dict(self.settings)
        if "rollout_steps" in settings and num_envs != self.num_envs:
            total = settings["rollout_steps"] * self.num_envs
            settings["rollout_steps"] = max(_SHORTEST_ROLLOUT, round(total / num_envs))
        return settings

    def but(self, *, num_envs: int | None = None, steps: int | None = None, **settings: Any) -> "Preset":
        return Preset(num_envs or self.num_envs, steps or self.steps, {**self.settings, **settings})


_GENERAL = Preset(8, 1_000_000, {"rollout_steps": 256})
_CLASSIC = _GENERAL.but(num_envs=64, steps=300_000, rollout_steps=32, minibatch_size=512, epochs=8, lr=1e-3)
_MINIGRID = _GENERAL.but(
    num_envs=128, rollout_steps=32, minibatch_size=1024, epochs=4, lr=2e-3, entropy_weight=0.01
)
_MUJOCO = _GENERAL.but(num_envs=32, rollout_steps=128, minibatch_size=512, lr=7e-4, initial_log_std=-0.5)

_PPO_ON_CPU = {
    r"(MiniGrid|BabyAI)-.*": _MINIGRID,
    r"CartPole-v\d": _CLASSIC,
    r"Hopper-v\d": _MUJOCO.but(gamma=0.995, lr=6e-4),
    r"Walker2d-v\d": _MUJOCO,
    r"HalfCheetah-v\d": _MUJOCO.but(rollout_steps=64, gamma=0.98, gae_lambda=0.92, initial_log_std=-0.7),
    r"Ant-v\d": _MUJOCO.but(
        rollout_steps=64,
        minibatch_size=256,
        epochs=5,
        lr=5e-4,
        gamma=0.98,
        gae_lambda=0.9,
        initial_log_std=-1,
    ),
}
_PPO_ON_GPU = {
    r"(MiniGrid|BabyAI)-.*": _MINIGRID,
}

_SAC_PAPER = Preset(1, 1_000_000)
_SAC_FAST = _SAC_PAPER.but(num_envs=16, updates_per_step=0.125, lr=1e-3)
_SAC = {
    "paper": {".*": _SAC_PAPER},
    "fast": {".*": _SAC_FAST},
}


def ppo_preset(env_name: str, on_gpu: bool) -> Preset:
    return (on_gpu and _find(_PPO_ON_GPU, env_name)) or _find(_PPO_ON_CPU, env_name) or _GENERAL


def sac_preset(env_name: str, style: str) -> Preset:
    return _find(_SAC[style], env_name) or Preset()


def _find(presets: Mapping[str, Preset], env_name: str) -> Preset | None:
    task = env_name.rpartition(":")[2]
    return next((preset for pattern, preset in presets.items() if re.fullmatch(pattern, task)), None)
