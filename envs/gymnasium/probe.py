"""Learning what an environment offers by playing a spare copy, so that the real ones stay untouched."""

import contextlib
import copy
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from ...core.errors import ConfigError, TrainingError
from ...core.normalizers import Normalizers, NormalizerSpec, layers
from ...core.tree import Path
from ..arenas import ARENAS
from ..faults import describe_fault
from . import goals, identity, level_trials, masks, minigrid, true_steps
from .recipe import OLD_API, PlainEnv, Recipe, find_attribute, release

PROBE_STEPS = 200
"""How far into an episode to look for `info` keys."""

Shape: TypeAlias = tuple[int, ...]


@dataclass
class Description:
    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    max_episode_steps: int | None
    render_fps: float
    goal_conditioned: bool
    info_shapes: dict[str, Shape] = field(default_factory=dict)
    state_fields: dict[str, tuple[str, Shape]] = field(default_factory=dict)
    """The description and shape of each field that is read from the environment itself."""
    grids: dict[Path, tuple[int, ...]] = field(default_factory=dict)
    """The arrays of an observation that hold MiniGrid's codes, each with the `sizes` of its `GridCodes`."""
    is_minigrid: bool = False
    task: str | None = None
    goals_need_info: bool = False
    normalizers: tuple[NormalizerSpec, ...] = ()
    has_true_steps: bool = False
    """Whether wrappers may change rewards or endings, so that the task's own are measured apart."""
    mask_source: masks.MaskSource | None = None


def describe(recipe: Recipe) -> Description:
    with _spare_copy(recipe) as env:
        found = _describe(recipe.name, env, recipe.kwargs)
        starts = level_trials.repeatable_starts(recipe.name, env)
    if starts:
        with _spare_copy(recipe) as other:  # only now, since a simulator may open only once
            level_trials.require_same_starts(recipe.name, other, starts)
    return found


@contextlib.contextmanager
def _spare_copy(recipe: Recipe) -> Iterator[PlainEnv]:
    env = recipe.build()
    try:
        yield env
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"{recipe.name} failed to start: {describe_fault(error)}") from error
    finally:
        release(env)


def _describe(name: str, env: PlainEnv, kwargs: Mapping[str, Any]) -> Description:
    for attribute in ("observation_space", "action_space"):
        if not isinstance(getattr(env, attribute, None), spaces.Space):
            raise ConfigError(f"{name} must set {attribute} to a space from gymnasium.spaces.")
    minigrid.silence_level_generator()
    observation, info = first_reset(name, env)
    space = env.observation_space
    has_goals = isinstance(space, spaces.Dict) and {"achieved_goal", "desired_goal"} <= space.spaces.keys()
    found = Description(
        observation_space=space,
        action_space=env.action_space,
        max_episode_steps=time_limit(env),
        render_fps=float(env.metadata.get("render_fps") or 30),
        goal_conditioned=has_goals and callable(find_attribute(env, "compute_reward")),
        state_fields=_declared_fields(name, env),
        is_minigrid=minigrid.is_minigrid(env),
        task=identity.identify(name, env, kwargs),
        has_true_steps=true_steps.needs_meter(env),
    )
    functions = (find_attribute(env, each) for each in goals.FUNCTIONS)
    found.goals_need_info = found.goal_conditioned and any(map(goals.reads_info, functions))
    has_method = callable(find_attribute(env, masks.METHOD))
    found.mask_source = masks.find_source(env.action_space, space, info, has_method)
    found.info_shapes = _info_shapes(name, env, observation, info, found.mask_source)
    found.normalizers = Normalizers(env).specs()
    if found.is_minigrid:
        found.state_fields = {**minigrid.FIELDS, **found.state_fields}
        found.grids = minigrid.grids(env.unwrapped, first_observations(env))
        found.observation_space = minigrid.with_plain_mission(env)
    return found


def first_observations(env: PlainEnv) -> list[Any]:
    """Those of some resets and steps, so that a wrapper that adds noise or a delay shows its values."""
    is_own = any(not type(each).__module__.startswith(("gymnasium.", "minigrid.")) for each in layers(env))
    observations = [copy.deepcopy(env.reset(seed=seed)[0]) for seed in range(32 if is_own else 1)]
    with contextlib.suppress(Exception):  # a wrapper may have other actions than MiniGrid's turn to the left
        for _ in range(32):
            observation, _, terminated, truncated, _ = env.step(0)
            observations.append(copy.deepcopy(observation))
            if terminated or truncated:
                break
    return observations


def time_limit(env: PlainEnv) -> int | None:
    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, gym.wrappers.TimeLimit)]
    if minigrid.is_minigrid(env):
        limits += filter(None, [minigrid.step_limit(env.unwrapped)])
    elif env.spec is not None and env.spec.id in ARENAS:
        limits += filter(None, [find_attribute(env, "max_steps")])
    return min(limits, default=None)


def first_reset(name: str, env: PlainEnv) -> tuple[Any, Mapping[str, Any]]:
    parameters = inspect.signature(env.unwrapped.reset).parameters
    if "seed" not in parameters and not any(p.kind == p.VAR_KEYWORD for p in parameters.values()):
        raise ConfigError(f"{name} follows the old Gym API: its reset takes no seed. {OLD_API}")
    result: Any = env.reset(seed=0)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise ConfigError(f"{name} follows the old Gym API: its reset returns no info. {OLD_API}")
    return result


def require_five_values(name: str, result: Any) -> None:
    count = len(result) if isinstance(result, tuple | list) else None
    if count == 4:
        raise ConfigError(f"{name} follows the old Gym API: step returns 4 values. {OLD_API}")
    if count != 5:
        raise ConfigError(
            f"The step of {name} must return (observation, reward, terminated, truncated, info), "
            f"got {result!r:.60}."
        )


def _declared_fields(name: str, env: PlainEnv) -> dict[str, tuple[str, Shape]]:
    declared = find_attribute(env, "state_fields")
    if declared is None:
        return {}
    read = find_attribute(env, "state_field_values")
    if not isinstance(declared, Mapping) or not callable(read):
        raise ConfigError(f"{name} needs both a dict `state_fields` and a method `state_field_values`.")
    if masks.KEY in declared:
        raise ConfigError(f"{name} declares the field {masks.KEY!r}. Put masks in `info`, or rename it.")
    values, fields = read(), {}
    for key, entry in declared.items():
        shape = numeric_shape(values.get(key))
        if shape is None:
            raise ConfigError(
                f"{name} declares the field {key!r}, but state_field_values has no number for it."
            )
        if not isinstance(entry, str) and tuple(entry.shape) != shape:
            raise ConfigError(
                f"{name} declares the field {key!r} with shape {entry.shape}, but it has {shape}."
            )
        fields[key] = (entry if isinstance(entry, str) else entry.description, shape)
    return fields


def _info_shapes(
    name: str, env: PlainEnv, observation: Any, info: Mapping[str, Any], mask_source: masks.MaskSource | None
) -> dict[str, Shape]:
    """The keys whose values were numbers of one shape whenever they appeared in a short random episode."""
    seen: dict[str, set[Shape | None]] = {}

    def note(info: Mapping[str, Any]) -> None:
        for key, value in info.items():
            if isinstance(key, str) and value is not None:
                seen.setdefault(key, set()).add(numeric_shape(value))

    note(info)
    actions = copy.deepcopy(env.action_space)  # copies of an environment may share one space
    actions.seed(0)
    mask_format = masks.MaskFormat(actions, mask_source) if mask_source else None
    mask_method = find_attribute(env, masks.METHOD)
    for count in range(PROBE_STEPS):
        try:
            if mask_format is None:
                action = actions.sample()
            else:
                action = mask_format.sample(
                    mask_format.read(observation, info, mask_method), actions.np_random
                )
            result: Any = env.step(action)
        except Exception as error:
            if isinstance(error, TrainingError) and count == 0:
                raise ConfigError(f"{name} failed to start: {error}") from error
            if isinstance(error, ValueError) and "(expected 5, got 4)" in str(error):  # from a wrapper
                raise ConfigError(
                    f"{name} follows the old Gym API: step returns 4 values. {OLD_API}"
                ) from error
            break  # a random action may be to blame; if not, the run will meet the fault and report it
        require_five_values(name, result)
        if not isinstance(result[4], Mapping):
            raise ConfigError(f"The info that {name} returns from step must be a dict, got {result[4]!r}.")
        observation, info = result[0], result[4]
        note(info)
        if any(np.asarray(flag).any() for flag in result[2:4]):
            break
    if seen.pop(masks.KEY, None) and mask_source is None and masks.choice_counts(actions):
        raise ConfigError(f"{name} has info[{masks.KEY!r}] after a step. Give it in the info of reset too.")
    steady = {key: shapes.pop() for key, shapes in seen.items() if len(shapes) == 1}
    return {key: shape for key, shape in steady.items() if shape is not None}


def numeric_shape(value: Any) -> Shape | None:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        return None
    return array.shape if array.dtype.kind in "biuf" and array.size else None
