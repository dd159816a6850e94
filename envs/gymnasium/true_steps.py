"""The task's own rewards and endings, measured beneath the wrappers that change them for the learner."""

import ast
import functools
from types import FunctionType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from ...core.normalizers import OF_REWARDS, layers
from ...core.run.definitions import definition_of

_STATISTICS = ("RecordEpisodeStatistics", "Monitor")
_BONUSES = ("ActionBonus", "PositionBonus")  # MiniGrid's


def _is_named(layer: Any, names: tuple[str, ...]) -> bool:
    """By name, so that the packages that define these wrappers need not be imported."""
    return any(base.__name__ in names for base in type(layer).__mro__)


def _is_reward_wrapper(layer: Any) -> bool:
    kinds = (gym.RewardWrapper, gym.vector.VectorRewardWrapper, *OF_REWARDS)
    cls: type = type(layer)
    return isinstance(layer, kinds) or _is_named(layer, _BONUSES) or _only_maps_reward(cls)


@functools.cache
def _only_maps_reward(kind: Any) -> bool:
    """Whether a plain wrapper is a `RewardWrapper` written out: it maps the reward beneath it alone."""
    step = kind.step
    if not isinstance(step, FunctionType) or step.__module__.startswith("gymnasium."):
        return False
    match definition_of(step).node:
        case ast.FunctionDef(body=[*body, ast.Return(ast.Tuple([_, returned, _, *_]))]):
            pass
        case _:
            return False
    reward, changes = "", []
    for statement in body:
        match statement:
            case ast.Assign([ast.Tuple([_, ast.Name(name), *_])], ast.Call(ast.Attribute(_, "step"))):
                reward = name
            case _ if reward in _names(statement, ast.Store):
                changes.append(statement)
    read = set().union(*(_names(each, ast.Load) for each in (returned, *changes)))
    stored = set().union(*(_names(each, ast.Store) for each in body))
    # A method of the wrapper, like its environment, leads to the task's state.
    methods = {name for name in dir(kind) if callable(getattr(kind, name, None))}
    others = {*step.__code__.co_varnames[1:], *stored, *methods, "env", "unwrapped"} - {reward}
    is_changed = bool(changes) or not isinstance(returned, ast.Name)
    return is_changed and reward in read and not read & others


def _names(node: ast.AST, context: type) -> set[str]:
    """The variables and attributes that are read, or those that are assigned."""
    found = [each for each in ast.walk(node) if isinstance(getattr(each, "ctx", None), context)]
    return {getattr(each, "id", getattr(each, "attr", "")) for each in found} - {""}


def task_layer(env: Any) -> int:
    """Which of `layers(env)` has the task's own reward.

    It is the one that the innermost statistics wrapper records, or without one, the one beneath all reward
    wrappers. Any other wrapper may be what defines the task. A normalised reward is never the task's.
    """
    *outer, _ = layers(env)
    has_statistics = any(_is_named(layer, _STATISTICS) for layer in outer)
    above = [
        index
        for index, layer in enumerate(outer)
        if (
            _is_named(layer, _STATISTICS) or isinstance(layer, OF_REWARDS)
            if has_statistics
            else _is_reward_wrapper(layer)
        )
    ]
    return max(above, default=-1) + 1


def needs_meter(env: gym.Env[Any, Any]) -> bool:
    """Whether a wrapper may change rewards or endings. Those of Gymnasium that do are known."""
    return any(
        _is_reward_wrapper(layer)
        or not all(
            getattr(type(layer), name).__module__.startswith("gymnasium.") for name in ("step", "reset")
        )
        for layer in layers(env)[:-1]
    )


def as_wrapped(env: gym.Env[Any, Any], rewards: np.ndarray) -> np.ndarray:
    """Rewards from `compute_reward`, as the reward wrappers around its owner would pass them on."""
    outer = layers(env)
    owner = next(index for index, layer in enumerate(outer) if hasattr(layer, "compute_reward"))
    for layer in reversed(outer[:owner]):
        if isinstance(layer, gym.RewardWrapper):
            rewards = np.array([layer.reward(each) for each in rewards], np.float64)
        elif isinstance(layer, wrappers.NormalizeReward):
            rewards = rewards / np.sqrt(layer.return_rms.var + layer.epsilon)
    return rewards


class _Tally:
    """Counts what passes through one layer.

    It replaces two methods of the layer. A wrapper put in between would hide the layer's attributes.
    """

    def __init__(self, layer: Any) -> None:
        self._layer = layer
        self._step, self._reset = (
            vars(layer).get(name) or functools.partial(getattr(type(layer), name), layer)
            for name in ("step", "reset")
        )
        self.reward, self.length, self.has_ended = 0.0, 0, False
        self.before_reset: tuple[float, int] | None = None
        """The reward and the length, if it has been reset since the meter last looked."""
        layer.step, layer.reset = self.step, self.reset

    @classmethod
    def of(cls, layer: Any) -> "_Tally":
        present = getattr(layer.step, "__self__", None)
        return present if isinstance(present, cls) else cls(layer)

    def step(self, *args: Any, **kwargs: Any) -> Any:
        result = self._step(*args, **kwargs)
        try:
            reward = result[1]
            self.reward += reward if type(reward) is float else float(np.asarray(reward).item())
            self.has_ended = bool(result[2] or result[3])
        except (TypeError, ValueError):  # a wrapper may still convert it, and else the batch reports it
            self.reward = np.nan
        self.length += 1
        return result

    def reset(self, *args: Any, **kwargs: Any) -> Any:  # Gymnasium's checker looks for the name `kwargs`
        self.before_reset = self.before_reset or (self.reward, self.length)
        self.reward, self.length, self.has_ended = 0.0, 0, False
        return self._reset(*args, **kwargs)

    def remove(self) -> None:
        for name, method in (("step", self._step), ("reset", self._reset)):
            if isinstance(method, functools.partial):
                vars(self._layer).pop(name, None)
            else:
                setattr(self._layer, name, method)


class Meter:
    """Follows one environment. A life wrapper shows itself by an ending whose reset it does not pass on."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._tallies = [_Tally.of(layer) for layer in layers(env)]
        self._task = task_layer(env)
        self._has_statistics = any(_is_named(layer, _STATISTICS) for layer in layers(env))
        self._reported = (0.0, 0)

    def reset(self, seed: int | None) -> Any:
        """Reset the environment and the task, even where a life wrapper would let the game go on."""
        self.begin()
        result = self._tallies[0].reset(seed=seed)
        if self.restart_task(seed):
            result = self._tallies[0].reset(seed=seed)
            self.begin()
        return result

    def restart_task(self, seed: int | None) -> bool:
        """Call after a reset. If a life wrapper held it back, this resets the task, and one more is due."""
        if held_back := self._tallies[-1].before_reset is None:
            self._tallies[self._outermost_not_reset()].reset(seed=seed)
        self.begin()
        return held_back

    def begin(self) -> None:
        self._reported = (0.0, 0)
        for tally in self._tallies:
            tally.before_reset = None

    def read(self, terminated: bool, truncated: bool) -> tuple[float, bool, int]:
        """The reward, ending and length of the latest step. Call it after the reset that an ending brings."""
        ended, base = bool(terminated or truncated), self._tallies[-1]
        goes_on = base.before_reset is None and not base.has_ended
        if ended and goes_on and (terminated or self._has_statistics):
            ended, self._task = False, max(self._task, self._outermost_not_reset())
        tally = self._tallies[self._task]
        (old_reward, old_length), before_reset = self._reported, tally.before_reset
        reward, length = before_reset or (tally.reward, tally.length)
        self.begin()
        if before_reset is None:
            self._reported = reward, length
        return reward - old_reward, ended, length - old_length

    def close(self) -> None:
        for tally in self._tallies:
            tally.remove()

    def _outermost_not_reset(self) -> int:
        return next(index for index, tally in enumerate(self._tallies) if tally.before_reset is None)
