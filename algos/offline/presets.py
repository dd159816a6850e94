"""Tuned settings for learning from datasets. Other tasks get each algorithm's defaults."""

from collections.abc import Iterable

from ...core.settings import Settings
from ..off_policy.agent import narrowed
from ..training.presets import Preset, find_preset

_GENERAL = Preset(8, 100_000)
_SMALL = Preset(8, 10_000).but(hidden=(64, 64), lr=1e-3, tau=0.02, proposals=2)
# These two were tuned on mostly random data, which is worth little imitation.
_LOOSE = _SMALL.but(
    steps=5000, batch_size=128, tau=0.05, value_weight=50, actor_penalty=0.01, conservative_weight=0.1
)
_PENDULUM = _LOOSE.but(actor_lr_fraction=1)
_MAZE = _LOOSE.but(num_envs=10, gamma=0.98, updates_per_step=0.25)

_SHARED = {
    r"Pendulum-v\d": _PENDULUM,
    r"PointMaze_.*": _MAZE.but(lr=2e-3, actor_lr_fraction=0.5, layer_norm=True),
    r"(CartPole|Acrobot|MountainCar|MountainCarContinuous)-v\d": _SMALL,
    "": _GENERAL.but(holdout=0.1),  # no environment
}
_SMALL_MODELS = _SMALL.but(
    steps=5000,
    batch_size=128,
    tau=0.05,
    model_hidden=(64, 64),
    rollout_every=250,
    model_steps=10_000,
    buffer_size=50_000,
)
_OWN = {
    **{
        name: {r"(Pendulum|MountainCarContinuous)-v\d|PointMaze_.*": _SMALL_MODELS}
        for name in ("mopo", "morec")
    },
    "bc": {r"Pendulum-v\d|PointMaze_.*": _SMALL},
    "iql": {
        r"Pendulum-v\d": _PENDULUM.but(lr=3e-3, gamma=0.98, expectile=0.9),
        r"PointMaze_.*": _MAZE.but(steps=15_000, batch_size=256, lr=3e-3, expectile=0.9, beta=5),
    },
}
# The paper's ten critics and twenty updates for each step want a GPU.
_LIGHT_RLPD = Preset(10, 10_000).but(
    hidden=(64, 64),
    lr=1e-3,
    gamma=0.98,
    tau=0.05,
    batch_size=128,
    critics=2,
    updates_per_step=0.5,
    actor_every=2,
    warmup_steps=0,
    initial_temperature=0.1,
    entropy_backup=False,
)
# A few demonstrations and one robot, on which each step waits for the updates.
RESET_FREE = _SMALL.but(
    num_envs=1,
    steps=2000,
    batch_size=128,
    tau=0.05,
    gamma=0.99,
    layer_norm=True,
    conservative_weight=0.1,
    actor_lr_fraction=0.5,
    updates_per_step=0.25,
    initial_temperature=0.1,
)
_RLPD = {r"PointMaze_.*|Pendulum-v\d": _LIGHT_RLPD}


def offline_preset(algorithms: Iterable[str], config: type[Settings], env_name: str) -> Preset:
    """`algorithms` names a class and then its ancestors. The first that has presets of its own decides."""
    own = next((_OWN[name] for name in algorithms if name in _OWN), {})
    preset = find_preset(own, env_name) or find_preset(_SHARED, env_name) or _GENERAL
    return narrowed(preset, config)


def rlpd_preset(env_name: str) -> Preset:
    return find_preset(_RLPD, env_name) or Preset(1, 250_000)
