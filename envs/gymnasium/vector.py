"""A Gymnasium `VectorEnv` that the user has built, in the place of a host and its shards."""

import contextlib
import copy
import functools
import mmap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from ...core.errors import ConfigError, ScoutError, TrainingError
from ...core.normalizers import Moments, layers
from ...core.tree import Path, path_name, tree_get
from ...core.words import encode_words
from ..faults import describe_fault
from . import identity, masks, minigrid, vector_resets
from .probe import PROBE_STEPS, Description, first_observations, numeric_shape, time_limit
from .recipe import PlainEnv, find_attribute
from .rendering import render_frame
from .shard import SUCCESS_KEYS, Plan
from .vector_resets import Vector, holds_plain_envs
from .vector_wrappers import VectorWrappers


class _States(NamedTuple):
    """What the vector environment says about a state of each environment, or of some."""

    obs: Any
    info: Mapping[str, Any]


def vector_name(env: Vector) -> str:
    return env.spec.id if env.spec else type(env.unwrapped).__name__


def vector_origin(env: Vector) -> list[Any]:
    """The classes of its layers and of a member's, and the functions that built the members."""
    members = getattr(env.unwrapped, "envs", ())
    kinds = [type(layer) for each in (env, *members[:1]) for layer in layers(each)]
    return [*kinds, *getattr(env.unwrapped, "env_fns", ())]


class VectorHost:
    is_disturbed = False

    def __init__(self, env: Vector) -> None:
        self._env, self._name = env, vector_name(env)
        self._all = np.ones(env.num_envs, bool)
        self._mode = vector_resets.autoreset_mode(self._name, env)
        self._same_step = self._mode == AutoresetMode.SAME_STEP
        self._mask_method: Any = None

    def describe(self) -> Description:
        """There is no spare copy, so this plays the real environments. A seeded reset follows."""
        try:
            return self._describe()
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(f"{self._name} cannot be used: {_cause(error)}") from error

    def start(self, plan: Plan, num_envs: int) -> Any:
        block = mmap.mmap(-1, plan.layout.size)
        self._plan, self._arrays = plan, plan.layout.views(block)
        self._fields = {
            (name, final): np.zeros((num_envs, *shape), np.float32)
            for name, shape in plan.field_shapes.items()
            for final in (False, True)
        }
        return block

    def call_all(self, method: str, *arguments: Any) -> list[Any]:
        return [self.call_owner(0, method, *arguments)]

    def call_owner(self, row: int, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self, method)(*arguments)
        except ConfigError:
            raise
        except Exception as error:
            raise TrainingError(f"{self._name} failed in {method}: {_cause(error)}") from error

    def close(self) -> None:
        with contextlib.suppress(Exception):  # it would hide the fault that made us close
            self._env.close()

    def reset(self, seeds: Sequence[int] | None) -> None:
        # Gymnasium would turn one seed into neighbouring ones, which other runs share.
        seed: Any = seeds if seeds is None or holds_plain_envs(self._env) else seeds[0]
        self._write(_States(*self._wrappers.reset(self._env, seed)), self._all, final=False)

    def step(self) -> None:
        arrays = self._arrays
        obs, reward, terminated, truncated, info = self._env.step(arrays["action"].copy())
        arrays["reward"][:], arrays["terminated"][:] = np.reshape(reward, self._all.shape), terminated
        arrays["truncated"][:] = np.logical_and(truncated, ~arrays["terminated"])
        ended = arrays["terminated"] | arrays["truncated"]
        self._write(_States(obs, info), self._all, final=not self._same_step, ended=ended)
        self._copy_states(to_final=self._same_step)
        if ended.any() and self._same_step:
            self._write(self._final_states(info, ended), ended, final=True, ended=ended)
        elif ended.any():
            self._write(self._restart(ended), ended, final=False)
        if self._wrappers.has_true_steps:
            true_step = self._wrappers.true_step(arrays["terminated"], arrays["truncated"])
            arrays["true_reward"][:], arrays["true_ended"][:], arrays["true_length"][:] = true_step

    def moments(self) -> list[list[Moments]]:
        return self._wrappers.moments()

    def set_moments(self, moments: Sequence[Moments], frozen: bool) -> None:
        self._wrappers.set_moments(moments, frozen)

    def field(self, name: str, final: bool) -> np.ndarray:
        return self._fields[name, final]

    def render(self, row: int) -> np.ndarray:
        base = self._env.unwrapped
        if isinstance(base, SyncVectorEnv):
            return render_frame(self._name, base.envs[row])
        if self._env.render_mode != "rgb_array" or not (frames := self._env.render()):
            raise ConfigError(f"{self._name} cannot draw images: build it with render_mode='rgb_array'.")
        return np.array(frames[row], np.uint8)

    def _describe(self) -> Description:
        env = self._env
        found = Description(
            observation_space=env.single_observation_space,
            action_space=env.single_action_space,
            max_episode_steps=getattr(env.unwrapped, "max_episode_steps", None),
            render_fps=float(env.metadata.get("render_fps") or 30),
            goal_conditioned=False,
            task=identity.identify_vector(self._name, env),
        )
        if not self._same_step:
            self._env = env = vector_resets.with_partial_resets(self._name, env)
        methods = (getattr(layer, masks.METHOD, None) for layer in layers(env))
        self._mask_method = next(filter(callable, methods), None)
        with vector_resets.one_member(env) as member:
            if self._same_step:
                vector_resets.keep_final_results(self._name, env, member)
            if member is not None:
                self._learn_from(member, found)
            self._wrappers = VectorWrappers(env, member)
        found.normalizers, found.has_true_steps = self._wrappers.normalizers, self._wrappers.has_true_steps
        start = _States(*env.reset())
        if not isinstance(start.info, Mapping):
            raise TrainingError("its info must be one dict of arrays. Remove DictInfoToList.")
        source = masks.find_source(
            found.action_space, found.observation_space, start.info, bool(self._mask_method)
        )
        found.mask_source = self._mask_source = source
        self._mask_format = masks.MaskFormat(found.action_space, source) if source else None
        found.info_shapes = self._info_shapes(start)
        return found

    def _learn_from(self, member: PlainEnv, found: Description) -> None:
        base: Any = self._env.unwrapped
        found.max_episode_steps = time_limit(member)
        if self._mask_method is None and callable(find_attribute(member, masks.METHOD)):
            self._mask_method = functools.partial(base.call, masks.METHOD)
        found.task, found.is_minigrid = (
            identity.identify(self._name, member, {}),
            minigrid.is_minigrid(member),
        )
        if found.is_minigrid:
            minigrid.silence_level_generator()
            observations = first_observations(member)
            if found.observation_space is base.single_observation_space:
                found.observation_space = minigrid.with_plain_mission(member)
            else:
                observations = list(iterate(self._env.observation_space, self._env.reset(seed=0)[0]))
            found.grids = minigrid.grids(member.unwrapped, observations)

    def _info_shapes(self, states: _States) -> dict[str, tuple[int, ...]]:
        """Play at random until an episode ends. On the way, see whether one environment can reset alone."""
        space = copy.deepcopy(self._env.single_action_space)
        space.seed(0)
        infos = [_shapes_in(states.info)]
        for _ in range(PROBE_STEPS):
            if self._mask_format:
                legal = self._masks(states, self._all, ~self._all)
                actions = [self._mask_format.sample(mask, space.np_random) for mask in legal]
            else:
                actions = [space.sample() for _ in self._all]
            obs, _, terminated, truncated, info = self._env.step(_stacked(space, actions))
            states, ended = _States(obs, info), np.logical_or(terminated, truncated)
            infos += [_shapes_in(info), _shapes_in(info.get("final_info", {}))]
            if ended.any():
                if self._same_step:
                    self._final_states(info, ended)
                break
        if self._mode == AutoresetMode.NEXT_STEP:
            self._restart(np.arange(len(ended)) == ended.argmax())
        shapes = {key: shape for each in infos for key, shape in each.items()}
        if shapes.pop(masks.KEY, None) and not self._mask_format and masks.choice_counts(space):
            raise TrainingError(f"it has info[{masks.KEY!r}] after a step. Give it in the info of reset too.")
        return {
            key: shape
            for key, shape in shapes.items()
            if shape is not None and all(each.get(key, shape) == shape for each in infos)
        }

    def _restart(self, rows: np.ndarray) -> _States:
        return _States(*self._env.reset(options=None if rows.all() else {"reset_mask": rows.copy()}))

    def _final_states(self, info: Mapping[str, Any], ended: np.ndarray) -> _States:
        if (final_obs := info.get("final_obs")) is None:
            raise TrainingError(
                "an episode ended without info['final_obs'], which the SameStep mode requires."
            )
        if isinstance(final_obs, list) or getattr(final_obs, "dtype", None) == np.dtype(object):
            space, filler = self._env.single_observation_space, final_obs[ended.argmax()]
            each = [obs if has_ended else filler for obs, has_ended in zip(final_obs, ended, strict=True)]
            final_obs = _stacked(space, each)
        return _States(final_obs, info.get("final_info", {}))

    def _write(self, states: _States, rows: np.ndarray, final: bool, ended: np.ndarray | None = None) -> None:
        """Store some rows as the true successors, or as the states to act on."""
        for path in self._plan.paths:
            column = self._arrays["final_obs" if final else "obs", path]
            observed = self._leaf(states.obs, path, column.shape)
            if rows is self._all:
                column[...] = observed
            else:
                column[rows] = observed[rows]
        for name in self._plan.field_shapes:
            column = self._fields[name, final]
            column[rows] = 0
            for key in reversed(SUCCESS_KEYS) if name == "success" else (name,):
                if (values := states.info.get(key)) is not None:
                    given = _given(states.info, key) & rows
                    if given.any():
                        column[given] = np.asarray(values)[given].tolist()
        if self._mask_format:
            over = ended if final and ended is not None else ~self._all
            self._arrays["final_mask" if final else "mask"][rows] = self._masks(states, rows, over)

    def _copy_states(self, to_final: bool) -> None:
        pairs = [(self._arrays["obs", path], self._arrays["final_obs", path]) for path in self._plan.paths]
        pairs += [(self._fields[name, False], self._fields[name, True]) for name in self._plan.field_shapes]
        if self._mask_format:
            pairs.append((self._arrays["mask"], self._arrays["final_mask"]))
        for current, final in pairs:
            np.copyto(*((final, current) if to_final else (current, final)))

    def _leaf(self, obs: Any, path: Path, shape: tuple[int, ...]) -> np.ndarray:
        values = tree_get(obs, path)
        if path in self._plan.text_paths:
            return np.array([encode_words(text, shape[1]) for text in values])
        if np.shape(values) != shape:
            raise TrainingError(
                f"{path_name(path)} has shape {np.shape(values)}, but its space says {shape}."
            )
        return np.asarray(values)

    def _masks(self, states: _States, rows: np.ndarray, ended: np.ndarray) -> list[np.ndarray]:
        assert self._mask_format is not None
        given = self._all
        if self._mask_source == "info":
            values, given = states.info.get(masks.KEY), _given(states.info, masks.KEY) & self._all
        elif self._mask_source == "observation":
            values = states.obs[masks.KEY]
            if isinstance(self._env.single_observation_space[masks.KEY], spaces.Tuple):  # type: ignore[index]
                values = list(zip(*values, strict=True))
        elif self._same_step and ended.any():
            values, given = None, ~self._all  # the method already speaks of the next episode
        else:
            values = self._mask_method()
        return [
            self._mask_format.flatten(values[row] if values is not None and given[row] else None, ended[row])
            for row in np.flatnonzero(rows)
        ]


def _stacked(space: spaces.Space[Any], each: list[Any]) -> Any:
    empty: Any = create_empty_array(space, len(each))
    return concatenate(space, each, empty)


def _given(info: Mapping[str, Any], key: str) -> Any:
    """For which environments `info[key]` holds a value."""
    given = np.asarray(info.get(f"_{key}", key in info), bool)
    values = info.get(key)
    if isinstance(values, np.ndarray) and values.dtype == object:
        return given & np.array([value is not None for value in values])
    return given


def _shapes_in(info: Mapping[str, Any]) -> dict[str, tuple[int, ...] | None]:
    """The shape, for one environment, of each key; None if it holds no numbers."""
    shapes = {}
    for key, values in info.items():
        is_marker = isinstance(key, str) and key.startswith("_") and key[1:] in info
        if not isinstance(key, str) or key == "final_obs" or is_marker or not getattr(values, "ndim", 0):
            continue
        if (given := _given(info, key)).any():
            shapes[key] = numeric_shape(values[int(given.argmax())])
    return shapes


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, ScoutError) else describe_fault(error)
