"""PPO's settings for a task: chosen from its properties, or tuned for its family where that does better."""

import math
from dataclasses import dataclass, replace
from typing import Any

from ...core.actions import ActionSpec
from ...core.env import Env
from ...core.policy.spec import PolicySettings, visible_leaves
from ..training.presets import Preset, find_preset

_SEQUENCE_LENGTH = 32
_FEW_STATES = 10_000
_WIDE: dict[str, Any] = {"num_envs": 1024, "minibatch_size": 8192}
_IN_WARP = _WIDE | {"steps": 20_000_000, "rollout_steps": 32, "epochs": 5}

# Few environments, so that a rollout spans episodes. With many in step, an update sees one phase of them.
_BATCHES = {
    "gymnasium": Preset(8).but(rollout_steps=256),
    "envpool": Preset(16).but(rollout_steps=128),
    "native": Preset(16).but(rollout_steps=128),
    "mujoco": Preset(32).but(rollout_steps=128, minibatch_size=512),
    "warp": Preset(32).but(rollout_steps=128, minibatch_size=512),
}
_CONTINUOUS: dict[str, Any] = {"lr": 7e-4, "initial_log_std": -0.5}
# Until a reward is seen, advantages are only the critic's noise. With the floor, the entropy outweighs them.
_STAY_RANDOM = {"entropy_weight": 0.01, "min_advantage_std": 0.002}
_DISCRETE = _STAY_RANDOM | {"lr": 1e-3, "epochs": 5}
# With few states the critic is soon accurate, and trusting it blames a penalty on the action that caused it.
_TABULAR = _DISCRETE | {"lr": 3e-3, "epochs": 4, "gae_lambda": 0.7, "entropy_weight": 0.05}

_CLASSIC = Preset(64, 300_000, {"rollout_steps": 32, "minibatch_size": 512, "epochs": 8, "lr": 1e-3})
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
# Over millions of steps most ReLUs die on these inputs. The wide batch and two epochs are for speed.
_MAZES = _HARD_TO_EXPLORE.but(
    num_envs=256,
    steps=5_000_000,
    rollout_steps=32,
    epochs=2,
    final_lr_fraction=0.05,
    activation="tanh",
    normalize_reward=True,
)
# Where guessing earns half at once, the policy must stay random until it finds the cue or the mission.
_GUESSABLE = _MINIGRID.but(gae_lambda=0.9, clip=0.2)
_MEMORY = _GUESSABLE.but(num_envs=256, steps=2_000_000, rollout_steps=16, epochs=2, entropy_weight=0.05)
_FETCH = _GUESSABLE.but(num_envs=64, rollout_steps=32, minibatch_size=512, epochs=4, entropy_weight=0.03)
_MUJOCO = _BATCHES["mujoco"].but(**_CONTINUOUS)
_ANT = _MUJOCO.but(
    rollout_steps=64, minibatch_size=256, epochs=5, lr=5e-4, gamma=0.98, gae_lambda=0.9, initial_log_std=-1
)
_LOCOMOTION = {
    # With less noise or a longer horizon, a hopper often learns to stand still and never leaves that.
    r"Hopper-v\d": _MUJOCO.but(gamma=0.993, lr=6e-4, initial_log_std=0, entropy_weight=0.002),
    r"HalfCheetah-v\d": _ANT.but(hidden=(128, 128), activation="relu", initial_log_std=-1.2),
    r"Ant-v\d": _ANT,
    r"Humanoid-v\d": _ANT.but(steps=10_000_000, hidden=(256, 256), lr=2e-4),
    r"Swimmer-v\d": _MUJOCO.but(gamma=0.9999, gae_lambda=0.98),
}

_ON_CPU = {
    r"MiniGrid-MemoryS7-v\d": _MEMORY,
    r"MiniGrid-Fetch-5x5-N2-v\d": _FETCH,
    r"MiniGrid-(KeyCorridorS3R3|MultiRoom-N[456].*)-v\d": _HARD_TO_EXPLORE,
    r"MiniGrid-KeyCorridorS[456]R3-v\d": _HARD_TO_EXPLORE.but(steps=5_000_000),
    r"MiniGrid-ObstructedMaze-.*-v\d": _MAZES,
    r"(MiniGrid|BabyAI)-.*": _MINIGRID,
    r"(CartPole|Acrobot|MountainCar|MountainCarContinuous)-v\d": _CLASSIC,
    **_LOCOMOTION,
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
# Classic control keeps its CPU settings: a wide batch makes too few updates within its small budgets.
_ON_GPU = {
    r"MiniGrid-MemoryS7-v\d": _MEMORY,
    r"MiniGrid-(KeyCorridorS[3-6]R3|MultiRoom-N[456].*)-v\d": _HARD_TO_EXPLORE.but(**_WIDE, steps=20_000_000),
    r"MiniGrid-ObstructedMaze-.*-v\d": _MAZES.but(**_WIDE, steps=20_000_000),
    r"MiniGrid-.*": _MINIGRID.but(**_WIDE, steps=10_000_000),
    **{task: preset.but(**_IN_WARP) for task, preset in _LOCOMOTION.items()},
}


@dataclass(frozen=True, kw_only=True)
class FromProperties(Preset):
    """The preset of a task that has no tuned one. Its own `settings` beat those that it chooses."""

    num_envs: int = 0
    """0 leaves it to the backend."""
    on_gpu: bool = False
    recurrent: bool = False
    ignore_obs: tuple[str, ...] = ()

    def on_backend(self, backend: str) -> Preset:
        batch = _BATCHES.get(backend, _BATCHES["gymnasium"]).but(steps=self.steps)
        if backend == "warp" and self.on_gpu:
            batch = batch.but(**_IN_WARP)
        return (_in_short_sequences(batch) if self.recurrent else batch).but(num_envs=self.num_envs)

    def fitted_to(self, env: Env) -> Preset:
        batch = self.on_backend(env.backend)
        kind, settings = _settings_for(env, self.recurrent, self.ignore_obs)
        limit = f"a time limit of {env.max_episode_steps:,}" if env.max_episode_steps else "no time limit"
        reason = f"{kind}, {limit} and the {env.backend} backend"
        return Preset(batch.num_envs, batch.steps, {**settings, **batch.settings, **self.settings}, reason)


def ppo_preset(env_name: str, on_gpu: bool, *, recurrent: bool, ignore_obs: tuple[str, ...] = ()) -> Preset:
    tuned = (on_gpu and find_preset(_ON_GPU, env_name)) or find_preset(_ON_CPU, env_name)
    if tuned is None:
        steps = 300_000 if env_name.startswith(("Pendulum-v", "Taxi-v")) else 1_000_000
        return FromProperties(steps=steps, on_gpu=on_gpu, recurrent=recurrent, ignore_obs=ignore_obs)
    tuned = replace(tuned, reason=f"{env_name}, from its family's preset")
    return _in_short_sequences(tuned) if recurrent else tuned


def _settings_for(env: Env, recurrent: bool, ignore_obs: tuple[str, ...]) -> tuple[str, dict[str, Any]]:
    """The kind of task, in words, and its settings."""
    leaves = visible_leaves(env, PolicySettings(ignore_obs=ignore_obs))
    is_continuous = ActionSpec.of(env.action_space).continuous
    if any(leaf.kind == "image" for leaf in leaves):
        return "images", {} if is_continuous else _STAY_RANDOM
    if is_continuous:
        gamma = _discount(env.max_episode_steps, 0.95, 0.99)
        gae_lambda = 0.95 if gamma == 0.99 else 0.9
        return "continuous actions", _CONTINUOUS | {"gamma": gamma, "gae_lambda": gae_lambda}
    is_categorical = all(leaf.kind == "categorical" for leaf in leaves)
    states = math.prod(size for leaf in leaves for size in leaf.sizes) if is_categorical else math.inf
    if states <= _FEW_STATES and not recurrent:
        return f"{states:,} states", _TABULAR
    return "discrete actions", _DISCRETE | {"gamma": _discount(env.max_episode_steps, 0.99, 0.995)}


def _discount(time_limit: int | None, least: float, most: float) -> float:
    """One that looks ahead a fifth of the time limit, as in TD-MPC2 (Hansen et al., 2024)."""
    return min(max(round(1 - 5 / time_limit, 4), least), most) if time_limit else 0.99


def _in_short_sequences(preset: Preset) -> Preset:
    """Memory is unrolled one step at a time, so many short sequences are much faster than a few long ones."""
    steps = preset.settings["rollout_steps"]
    if steps <= _SEQUENCE_LENGTH:
        return preset
    return preset.but(num_envs=preset.num_envs * steps // _SEQUENCE_LENGTH, rollout_steps=_SEQUENCE_LENGTH)
