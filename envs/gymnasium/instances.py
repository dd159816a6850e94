"""From an environment that is already built to the id or class, arguments and wrappers that build it again.

A batch needs copies. One is built and compared with the original, so that nothing is silently lost.
"""

import contextlib
import inspect
import pickle
import re
from collections.abc import Iterator
from typing import Any, NoReturn, TypeAlias

import gymnasium as gym
from gymnasium import wrappers as shipped

from ...core.errors import ConfigError
from ...core.normalizers import layers
from ..sources import resolve
from . import wrappers
from .level_seeds import seeded_global_generators
from .recipe import PlainEnv, Recipe, release

Attributes: TypeAlias = dict[tuple[int, str], Any]
"""A fingerprint of each attribute, by the depth of its layer and its name."""

_WITHOUT_EFFECT = (
    *(shipped.PassiveEnvChecker, shipped.OrderEnforcing),
    *(shipped.HumanRendering, shipped.RenderCollection),
)
_BOOKKEEPING = {
    *("env", "spec", "_cached_spec", "_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs", "metadata"),
    *("_np_random", "_np_random_seed", "render_mode", "render_size", "isopen", "mujoco_renderer"),
    "t_start",  # when a Monitor of Stable-Baselines3 was built
}
_TRIAL_RESETS, _TRIAL_STEPS = 8, 300
_MISSING = object()


def recipe_of(env: PlainEnv) -> tuple[Any, dict[str, Any]]:
    """The source and the `env_kwargs` of `env`, which is neither stepped nor reset."""
    base, *around = reversed(layers(env))
    if any(isinstance(layer, shipped.RecordVideo) for layer in around):
        _refuse(env, "every copy of RecordVideo would write the same files; `record_video` films a policy")
    if any(vars(layer).get("results_writer") for layer in around):
        _refuse(env, "every copy of its Monitor would write the same file")
    source: Any
    registered = gym.registry.get(base.spec.id) if base.spec else None
    inferred: set[tuple[int, str]] = set()
    if registered is not None and registered.entry_point == base.spec.entry_point:
        source, (kwargs, own) = registered.id, _beyond_registration(base, around, registered)
    else:
        source, kwargs, own = type(base), _constructor_arguments(env, base), _effective(around)
        inferred |= {(0, name) for name in kwargs}
    entries = []
    for layer in own:
        arguments = _constructor_arguments(env, layer)
        entries.append({"_target_": type(layer), **arguments})
        if not hasattr(layer, "_saved_kwargs"):
            inferred |= {(1 + _effective(around).index(layer), name) for name in arguments}
    # Only a wrapper could need the images, and no batch should open windows.
    if not (entries and kwargs.get("render_mode") == "rgb_array"):
        kwargs.pop("render_mode", None)
    if entries:
        kwargs[wrappers.KEY] = wrappers.checked_wrappers(entries)
    with seeded_global_generators(0):  # so that the caller's are left alone
        _require_faithful(env, Recipe.of(resolve(source), kwargs, render=False), inferred)
    return source, kwargs


def _effective(around: list[Any]) -> list[Any]:
    return [layer for layer in around if type(layer) not in _WITHOUT_EFFECT]


def _beyond_registration(base: Any, around: list[Any], registered: Any) -> tuple[dict[str, Any], list[Any]]:
    """The arguments that `gymnasium.make` was given, and the wrappers that it did not add itself."""
    kwargs = {
        name: value
        for name, value in base.spec.kwargs.items()
        if not _is_same(value, registered.kwargs.get(name, _MISSING))
    }
    # Whatever lies beneath OrderEnforcing came from the entry point.
    start = next((index for index, each in enumerate(around) if type(each) is shipped.OrderEnforcing), 0)
    own, limit = _effective(around[start:]), None
    if own and type(own[0]) is shipped.TimeLimit:
        limit = own.pop(0)._max_episode_steps
    if limit != registered.max_episode_steps:
        kwargs["max_episode_steps"] = -1 if limit is None else limit
    return kwargs, own[len(registered.additional_wrappers) :]


def _constructor_arguments(env: PlainEnv, layer: Any) -> dict[str, Any]:
    """Those that the layer recorded, or else its attributes of the same names. Defaults are left out."""
    parameters = list(inspect.signature(type(layer)).parameters.values())[isinstance(layer, gym.Wrapper) :]
    recorded = {**getattr(layer, "_ezpickle_kwargs", {}), **getattr(layer, "_saved_kwargs", {})}
    recorded |= zip((each.name for each in parameters), getattr(layer, "_ezpickle_args", ()), strict=False)
    arguments = {}
    for parameter in parameters:
        name = parameter.name
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        value = recorded.get(name, vars(layer).get(name, vars(layer).get(f"_{name}", parameter.default)))
        if value is parameter.empty:
            _refuse(env, f"{type(layer).__name__} keeps no record of its argument `{name}`")
        if not _is_same(value, parameter.default):
            arguments[name] = value
    return arguments


def _require_faithful(env: PlainEnv, recipe: Recipe, inferred: set[tuple[int, str]]) -> None:
    """An attribute may differ from a copy's only if play changes it."""
    with _copy(env, recipe) as copy:
        kinds, own_kinds = ([type(layer) for layer in _layers(each)] for each in (copy, env))
        if kinds != own_kinds:
            names, own_names = (", ".join(kind.__name__ for kind in each) for each in (kinds, own_kinds))
            _refuse(env, f"it is made of {own_names}, and a copy of {names}")
        built, own = _attributes(copy), _attributes(env)
        changed = {key for key in _differing(built, own) if key in built or hasattr(kinds[key[0]], key[1])}
        state = _changed_by_play(copy, built) if changed or inferred else set()
    for depth, name in sorted(inferred):
        if {(depth, name), (depth, f"_{name}")} & state:
            _refuse(env, f"{kinds[depth].__name__}.{name} changes in play, so its first value is not known")
    if changed := changed - state:
        names = ", ".join(f"{kinds[depth].__name__}.{name}" for depth, name in sorted(changed))
        _refuse(env, f"a copy would differ from it in {names}")


def _changed_by_play(env: PlainEnv, built: Attributes) -> set[tuple[int, str]]:
    changed = set()
    with contextlib.suppress(Exception):  # training explains an environment that cannot be played
        for seed in reversed(range(_TRIAL_RESETS)):  # one reset may draw what the constructor drew
            env.reset(seed=seed)
            changed |= _differing(built, _attributes(env))
        env.action_space.seed(0)
        for step in range(1, _TRIAL_STEPS + 1):
            *_, terminated, truncated, _ = env.step(env.action_space.sample())
            if terminated or truncated or step in (1, 2, 10, _TRIAL_STEPS):
                changed |= _differing(built, _attributes(env))
            if terminated or truncated:
                env.reset()
    return changed


@contextlib.contextmanager
def _copy(env: PlainEnv, recipe: Recipe) -> Iterator[PlainEnv]:
    try:
        copy = recipe.build()
    except ConfigError as error:
        _refuse(env, f"no copy can be built. {str(error).rstrip('.')}")
    try:
        yield copy
    finally:
        release(copy)


def _layers(env: PlainEnv) -> list[Any]:
    """From the inside out."""
    return _effective(layers(env)[::-1])


def _attributes(env: PlainEnv) -> Attributes:
    return {
        (depth, name): _fingerprint(value)
        for depth, layer in enumerate(_layers(env))
        for name, value in vars(layer).items()
        if name not in _BOOKKEEPING
    }


def _differing(first: Attributes, second: Attributes) -> set[tuple[int, str]]:
    """What has no fingerprint, such as a window or a connection, is no part of the task."""
    return {
        key
        for key in first.keys() | second.keys()
        if first.get(key, _MISSING) != second.get(key, _MISSING)
        and None not in (first.get(key, _MISSING), second.get(key, _MISSING))
    }


def _is_same(value: Any, default: Any) -> bool:
    return value is default or _fingerprint(default) == _fingerprint(value) is not None


def _fingerprint(value: Any) -> Any:
    """Equal for equal values. Nothing that is pickled here is ever read."""
    if isinstance(value, gym.spaces.Box):  # a space's generator moves on whenever it is sampled
        return repr(value), value.low.tobytes(), value.high.tobytes()
    if isinstance(value, gym.Space):
        return re.sub(r"0x\w+", "", repr(value))
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    if isinstance(value, dict | list | tuple):
        parts = [_fingerprint(each) for each in (value.items() if isinstance(value, dict) else value)]
        return None if None in parts else parts
    if inspect.isfunction(value) or inspect.ismethod(value):
        return value.__code__
    try:
        return pickle.dumps(value)
    except Exception:
        return None


def _refuse(env: PlainEnv, cause: str) -> NoReturn:
    raise ConfigError(
        f"env is a {type(env.unwrapped).__name__} that is already built, and a batch needs copies of it, but "
        f"{cause}. Pass a function that builds it instead."
    )
