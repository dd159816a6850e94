"""From an agent's arguments to its environment, its preset and what its reward is told."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from gymnasium import spaces
from torch import nn

from ...core.env import Env
from ...core.errors import ConfigError
from ...core.policy.frames import FrameStack
from ...core.policy.spec import visible_leaves
from ...core.reward import Reward, RewardContext
from ...core.seeding import branch
from ...core.settings import PositiveInt, Settings, checked
from ...envs import env_name, make, task_id
from ...envs.factory import backend_for
from ...rewards import Visits
from .presets import Preset
from .resources import agent_device
from .run import Run

logger = logging.getLogger("scoutrl")

_KINDS = {
    "reward": (Reward, "Reward, such as EpisodicCount()"),
    "encoder": (nn.Module, "torch.nn.Module"),
    "visits": (Visits, "scoutrl.rewards.Visits"),
}


@dataclass(frozen=True, kw_only=True)
class EnvOptions:
    """The arguments of an agent that are for `make`."""

    num_envs: int | None = None
    device: str | torch.device = "auto"
    backend: str = "auto"
    env_kwargs: Mapping[str, Any] | None = None
    workers: int = 0


def require_kinds(**arguments: object) -> None:
    for name, value in arguments.items():
        kind, in_words = _KINDS[name]
        if not (value is None or isinstance(value, kind)):
            raise ConfigError(f"{name} must be an instance of {in_words}, got {value!r}.")


def reward_context(env: Env, config: Any, seed: int, run: Run) -> RewardContext:
    """A reward is shown the observations that the policy sees."""
    space = FrameStack(visible_leaves(env, config), config.frame_stack).space(env.observation_space)
    if isinstance(space, spaces.Dict):
        space = spaces.Dict([(key, space[key]) for key in space if key not in config.ignore_obs])
    context = RewardContext.of(env, getattr(config, "gamma", 1.0), branch(seed, "reward"))
    return dataclasses.replace(
        context,
        observation_space=space,
        folder=run.directory.path if run.directory else None,
        is_rescaled=getattr(config, "normalize_reward", False),
        stored=run.stored.get("reward") or {},
    )


def set_up(
    env: Any,
    options: EnvOptions,
    config: Any,
    find_preset: Callable[[str, bool, Settings], Preset],
    run: Run,
    *,
    has_own_encoder: bool,
) -> tuple[Env, Preset]:
    """What `options` leave open comes from the run that is being resumed, or else from the preset."""
    if isinstance(env, Env):
        if options not in (EnvOptions(), EnvOptions(env_kwargs={})):
            raise ConfigError("env is already built: give num_envs, wrappers and the like to make() instead.")
        return env, find_preset(task_id(env), env.capturable, config).fitted_to(env)

    backend, num_envs = run.stored_batch(env_name(env), options.backend, options.num_envs)
    task, chosen_backend = task_id(env, options.env_kwargs), backend_for(env, backend, options.env_kwargs)
    config_on_cpu = config.over(run.stored_settings(config) or find_preset(task, False, config).settings)
    device = agent_device(
        options.device,
        config_on_cpu,
        env,
        chosen_backend,
        options.env_kwargs,
        has_own_encoder=has_own_encoder,
    )
    preset = find_preset(task, device.type == "cuda" and chosen_backend in ("native", "warp"), config)
    if num_envs is None:
        num_envs = preset.on_backend(chosen_backend).num_envs
    num_envs = checked("num_envs", num_envs, PositiveInt)
    built = make(
        env,
        run.distributed.share_of(num_envs),
        seed=run.distributed.own_seed(run.seed),
        device=device,
        backend=backend,
        env_kwargs=options.env_kwargs,
        workers=options.workers,
    )
    return built, preset.fitted_to(built)


def preset_on_cpu(find_preset: Callable[[str, bool, Settings], Preset], env: str, config: Settings) -> Preset:
    """What an agent would get. One environment is built, if the preset depends on it."""
    preset = find_preset(task_id(env), False, config)
    if type(preset) is Preset:
        return preset
    with make(env) as one:
        return preset.fitted_to(one)


def choose_settings(config: Settings, preset: Preset, num_envs: int, run: Run) -> Settings:
    """What `config` leaves open comes from the run that is being resumed, or else from the preset."""
    if stored := run.stored_settings(config):
        return config.over(stored)
    settings = preset.settings_for(num_envs)
    chosen = [f"{key}={value}" for key, value in settings.items() if key not in config.explicit()]
    if preset.reason and chosen:
        logger.info(f"Settings for {preset.reason}: {', '.join(chosen)}.")
    return config.over(settings)
