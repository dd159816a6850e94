"""For each family of tasks: what describes a behaviour, and the searches' tuned settings."""

import math
from typing import Any

from ...envs.arenas import ARENAS
from ..training.presets import Preset, find_preset
from .genome import RAW
from .search import Search

# STAX's own autoencoder would train for over an hour on a CPU.
_SMALL_AUTOENCODER = {"frame_size": 32, "channels": (16, 32, 16), "lr": 3e-3}
# A coarse image changes smoothly as thin parts move, and short chunks retrain the autoencoder more often.
_SMALL_STAX = _SMALL_AUTOENCODER | {
    "frame_size": 16,
    "channels": (16, 32),
    "epochs": 20,
    "chunk": 300,
    "selection": "surprise",
}
_SMALL_CRITICS = {
    "batch_size": 64,
    "critic_hidden": (128, 128),
    "critic_updates": 1000,
    "critic_lr": 1e-3,
    "child_updates": 30,
}
_ON_CPU = {
    "taxons": _SMALL_AUTOENCODER,
    "stax": _SMALL_STAX,
    "dcrl_me": _SMALL_CRITICS,
}
# Walking takes a larger policy, with genes and mutations to suit. CMA's matrix would be too large for it.
_LARGE_POLICIES = {
    "hidden": (64, 64),
    "unit_biases": True,
    "initial_std": 0.25,
    "mutation_std": 0.01,
    "line_std": 0.05,
}


def _task(fields: str, ranges: Any, evaluations: int = 50_000, **settings: Any) -> Preset:
    """`Preset.steps` holds the budget in evaluations."""
    return Preset(steps=evaluations, settings={"fields": tuple(fields.split()), "ranges": ranges, **settings})


def _arena(name: str, evaluations: int, hidden: tuple[int, ...], mutation_std: float) -> dict[str, Preset]:
    # SERENE's own emitter step of a third would exceed these mutations, and explore rather than refine.
    settings = {"hidden": hidden, "mutation_std": mutation_std, "emitter_step": 0.01, "obs_ranges": RAW}
    return {name: _task("position", [ARENAS[name].position_range], evaluations, **settings)}


def _walker(feet: str, **settings: Any) -> Preset:
    """A gait is described by the share of the time that each foot is on the ground."""
    fields = " ".join(f"{foot}_touches_ground" for foot in feet.split())
    return _task(
        fields, [(0, 1)], 10_000, descriptor="mean", cells=32, map_cells=32, rescore_episodes=4, **settings
    )


_WALKERS = {
    r"Hopper-v\d": _walker("foot"),
    r"Walker2d-v\d": _walker("left_foot right_foot"),
    r"HalfCheetah-v\d": _walker("front_foot back_foot", fitness_floor=-1000),
}
_MOUNTAIN_CAR = _task("position velocity", [(-1.2, 0.6), (-0.07, 0.07)], fitness_floor=-201)
_TASKS = {
    **_WALKERS,
    **_arena("Curling-v0", 500_000, (5, 5, 5), 0.5),
    **_arena("Curling-v1", 500_000, (5, 5, 5), 0.5),
    **_arena("HardMaze-v0", 100_000, (5, 5), 0.2),
    **_arena("RedundantArm-v0", 100_000, (5, 5), 0.5),
    **_arena("MazeAnt-v0", 5_000, (10, 10, 10), 0.5),
    r"(MiniGrid|BabyAI)-.*": _task(
        "agent_position", [(0, 25)], map_cells=25, cells=25, initial_std=0.3, obs_ranges=RAW
    ),
    r"(Ant|Swimmer|Humanoid)-v\d": _task("x_position y_position", [(-20, 20)], 5_000, fitness_floor=-3000),
    r"MountainCar-v\d": _MOUNTAIN_CAR.but(rewarded_above=-200),
    r"MountainCarContinuous-v\d": _MOUNTAIN_CAR,
    r"CartPole-v\d": _task("cart_position pole_angle", [(-2.4, 2.4), (-0.21, 0.21)]),
    r"Pendulum-v\d": _task("angle angular_velocity", [(-math.pi, math.pi), (-8, 8)], fitness_floor=-2000),
}


def search_preset(method: type[Search], env_name: str, on_gpu: bool) -> Preset:
    preset = find_preset(_TASKS, env_name) or Preset(steps=50_000)
    names = [getattr(ancestor, "name", "") for ancestor in method.__mro__]
    on_cpu = next((_ON_CPU[name] for name in names if name in _ON_CPU), {})
    settings = {**({} if on_gpu else on_cpu), **preset.settings}
    if "map_elites" in names and find_preset(_WALKERS, env_name):
        settings |= _LARGE_POLICIES
    if "dcrl_me" in names:  # the arenas' genes are far too large for gradients
        settings = {key: settings[key] for key in settings.keys() - _LARGE_POLICIES.keys()}
        preset = preset.but(steps=min(preset.steps, 10_000))
    keys = method.Config().to_dict()
    return Preset(steps=preset.steps, settings={key: settings[key] for key in settings if key in keys})
