"""Tuned settings for each family of tasks, shared by Python and the command line."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_SHORTEST_ROLLOUT = 8
_SEQUENCE_LENGTH = 32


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
_CLASSIC = Preset(64, 300_000, {"rollout_steps": 32, "minibatch_size": 512, "epochs": 8, "lr": 1e-3})
_PENDULUM = _CLASSIC.but(gamma=0.97, minibatch_size=256, initial_log_std=-0.5, entropy_weight=0.01)
# Early successes are rare, so the wide clip lets each one count, and the floor ignores rollouts without any.
_MINIGRID = Preset(128).but(
    rollout_steps=64,
    minibatch_size=1024,
    epochs=3,
    lr=2e-3,
    final_lr_fraction=0.3,
    clip=0.3,
    entropy_weight=0.01,
    min_advantage_std=0.002,
    activation="relu",
    normalize_obs=False,
    normalize_reward=False,
)
# These need a bonus, and a policy that stays random until the bonus has led it to the goal.
_HARD_TO_EXPLORE = _MINIGRID.but(steps=2_000_000, entropy_weight=0.02)
# Where guessing pays half at once, the policy must stay random until it finds the cue or the mission.
_GUESSABLE = _MINIGRID.but(gae_lambda=0.9, clip=0.2)
_MEMORY = _GUESSABLE.but(num_envs=256, steps=2_000_000, rollout_steps=16, epochs=2, entropy_weight=0.05)
_FETCH = _GUESSABLE.but(num_envs=64, rollout_steps=32, minibatch_size=512, epochs=4, entropy_weight=0.03)
_MUJOCO = Preset(32).but(rollout_steps=128, minibatch_size=512, lr=7e-4, initial_log_std=-0.5)
_ANT = _MUJOCO.but(
    rollout_steps=64, minibatch_size=256, epochs=5, lr=5e-4, gamma=0.98, gae_lambda=0.9, initial_log_std=-1
)
_LOCOMOTION = {
    # With less noise or a longer horizon, a hopper often learns to stand still and never leaves that.
    r"Hopper-v\d": _MUJOCO.but(gamma=0.993, lr=6e-4, initial_log_std=0, entropy_weight=0.002),
    r"Walker2d-v\d": _MUJOCO,
    r"HalfCheetah-v\d": _MUJOCO.but(rollout_steps=64, gamma=0.98, gae_lambda=0.92, initial_log_std=-0.7),
    r"Ant-v\d": _ANT,
    r"Humanoid-v\d": _ANT.but(steps=10_000_000, hidden=(256, 256), lr=2e-4),
    r"Swimmer-v\d": _MUJOCO.but(gamma=0.9999, gae_lambda=0.98),
}

_PPO_ON_CPU = {
    r"MiniGrid-MemoryS7-v\d": _MEMORY,
    r"MiniGrid-Fetch-5x5-N2-v\d": _FETCH,
    r"MiniGrid-(KeyCorridorS3R3|MultiRoom-N[456].*)-v\d": _HARD_TO_EXPLORE,
    r"MiniGrid-(KeyCorridorS[456]R3|ObstructedMaze-.*)-v\d": _HARD_TO_EXPLORE.but(steps=5_000_000),
    r"(MiniGrid|BabyAI)-.*": _MINIGRID,
    r"(CartPole|Acrobot|MountainCar|MountainCarContinuous)-v\d": _CLASSIC,
    r"Pendulum-v\d": _PENDULUM,
    **_LOCOMOTION,
    r"Taxi-v\d": _CLASSIC.but(num_envs=32, rollout_steps=64, epochs=4, lr=3e-3, entropy_weight=0.01),
    r"Crafter-v\d": Preset(32).but(
        rollout_steps=64,
        minibatch_size=512,
        epochs=3,
        lr=2e-3,
        gamma=0.95,
        entropy_weight=0.01,
        activation="relu",
    ),
    r"MetaWorld/.*": _MUJOCO.but(num_envs=16, steps=300_000, lr=5e-4, minibatch_size=256),
}
_WIDE: dict[str, Any] = {"num_envs": 1024, "minibatch_size": 8192}
# Classic control keeps its CPU settings: a wide batch makes too few updates within its small budgets.
_PPO_ON_GPU = {
    r"MiniGrid-MemoryS7-v\d": _MEMORY,
    r"MiniGrid-(KeyCorridorS[3-6]R3|MultiRoom-N[456].*|ObstructedMaze-.*)-v\d": _HARD_TO_EXPLORE.but(
        **_WIDE, steps=20_000_000
    ),
    r"MiniGrid-.*": _MINIGRID.but(**_WIDE, steps=10_000_000),
    **{
        task: preset.but(**_WIDE, steps=20_000_000, rollout_steps=32, epochs=5)
        for task, preset in _LOCOMOTION.items()
    },
}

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


def ppo_preset(env_name: str, on_gpu: bool, *, recurrent: bool) -> Preset:
    preset = (on_gpu and find_preset(_PPO_ON_GPU, env_name)) or find_preset(_PPO_ON_CPU, env_name) or _GENERAL
    if not recurrent or preset.settings["rollout_steps"] <= _SEQUENCE_LENGTH:
        return preset
    # Memory is unrolled one step at a time, so many short sequences are much faster than a few long ones.
    num_envs = preset.num_envs * preset.settings["rollout_steps"] // _SEQUENCE_LENGTH
    return preset.but(num_envs=num_envs, rollout_steps=_SEQUENCE_LENGTH)


def sac_preset(env_name: str, style: str) -> Preset:
    return find_preset(_SAC[style], env_name) or Preset()


def find_preset(presets: Mapping[str, Preset], env_name: str) -> Preset | None:
    task = env_name.rpartition(":")[2]
    return next((preset for pattern, preset in presets.items() if re.fullmatch(pattern, task)), None)
