"""The normalising, reward and life wrappers of a `VectorEnv`: around it, and around each of its members."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv

from ...core.normalizers import Moments, Normalizers, NormalizerSpec, layers
from .recipe import PlainEnv
from .true_steps import Meter, needs_meter, task_layer
from .vector_resets import Vector

_ATTRIBUTE = "scoutrl_member"


class _Member:
    def __init__(self, env: PlainEnv, is_metered: bool, row: int) -> None:
        self.normalizers, self.meter, self._row = Normalizers(env), Meter(env) if is_metered else None, row

    def answer(self, part: str, method: str, *arguments: Any) -> Any:
        """Of an argument that is an array, each member takes its own row."""
        own = (each[self._row].item() if isinstance(each, np.ndarray) else each for each in arguments)
        return getattr(getattr(self, part), method)(*own)


class _RemoteMember:
    """A `_Member` that is sent to a worker of an `AsyncVectorEnv`, and then reached through its `call`."""

    def __init__(self, is_metered: bool, row: int) -> None:
        self._arguments = is_metered, row
        self._member: _Member | None = None

    def __call__(self, *arguments: Any) -> Any:
        # Gymnasium has no way to call a function on a worker's environment, but the caller is that worker.
        self._member = self._member or _Member(sys._getframe(1).f_locals["env"], *self._arguments)
        return self._member.answer(*arguments)


class VectorWrappers:
    def __init__(self, env: Vector, member: PlainEnv | None) -> None:
        """`member` is one of the plain environments inside, or a copy of one."""
        self._base = cast(Any, env.unwrapped)
        self._around = Normalizers(env)
        inner = Normalizers(member).specs() if member is not None else ()
        if any(isinstance(layer, gym.vector.VectorObservationWrapper) for layer in layers(env)):
            inner = tuple(dataclasses.replace(spec, bounds=None) for spec in inner)
        self.normalizers: tuple[NormalizerSpec, ...] = inner + self._around.specs()
        self._inner_count = len(inner)
        self._is_metered = member is not None and needs_meter(member)
        self._members: list[_Member] = []
        if (inner or self._is_metered) and isinstance(env.unwrapped, AsyncVectorEnv):
            self._base.set_attr(
                _ATTRIBUTE, [_RemoteMember(self._is_metered, row) for row in range(env.num_envs)]
            )
            self._ask("normalizers", "kinds")
        elif inner or self._is_metered:
            self._members = [_Member(each, self._is_metered, row) for row, each in enumerate(self._base.envs)]
        self._reward: np.ndarray | None = None
        if index := task_layer(env):
            self._note_rewards(layers(env)[index])
        self.has_true_steps = self._is_metered or index > 0

    def moments(self) -> list[list[Moments]]:
        inner = self._ask("normalizers", "moments") if self._inner_count else [[]]
        return [each + self._around.moments() for each in inner]

    def set_moments(self, moments: Sequence[Moments], frozen: bool) -> None:
        if self._inner_count:
            self._ask("normalizers", "set_moments", moments[: self._inner_count], frozen)
        self._around.set_moments(moments[self._inner_count :], frozen)

    def reset(self, env: Vector, seed: Any) -> Any:
        """Reset every member's task, even where a life wrapper would let the game go on."""
        if not self._is_metered:
            return env.reset(seed=seed)
        self._ask("meter", "begin")
        result = env.reset(seed=seed)
        if any(self._ask("meter", "restart_task", None if seed is None else np.array(seed))):
            result = env.reset(seed=seed)
            self._ask("meter", "begin")
        return result

    def true_step(self, terminated: np.ndarray, truncated: np.ndarray) -> Sequence[Any]:
        """The rewards, endings and lengths of the latest step. Call it after the resets that it brought."""
        if self._is_metered:
            return list(zip(*self._ask("meter", "read", terminated, truncated), strict=True))
        return self._reward, terminated | truncated, 1

    def _note_rewards(self, layer: Any) -> None:
        step = layer.step

        def noting(actions: Any) -> Any:
            result = step(actions)
            self._reward = np.array(result[1]).ravel()  # a copy, since wrappers above change it in place
            return result

        layer.step = noting

    def _ask(self, *request: Any) -> Sequence[Any]:
        if self._members:
            return [member.answer(*request) for member in self._members]
        return self._base.call(_ATTRIBUTE, *request)
