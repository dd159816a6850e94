"""The gymnasium backend: tensors on the outside, shards of plain environments on the inside."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from ...core.env import ACTION_MASK, Env, Field, FieldValues, Infos, Seed, Step, observation_fields
from ...core.errors import ConfigError, TrainingError
from ...core.normalizers import Moments, pooled
from ...core.spaces import GridCodes, observation_leaves
from ...core.tree import Path, Tree, path_name, tree_get
from ..batches import ActionConverter, StepBlock, mask_field, small_seeds, step_layout, text_paths, with_words
from .hosts import Host
from .masks import MaskFormat
from .probe import Description
from .shard import SUCCESS_KEYS, Plan
from .watchdog import Watchdog


class GymnasiumEnv(Env):
    backend = "gymnasium"
    open_batches: ClassVar[weakref.WeakSet["GymnasiumEnv"]] = weakref.WeakSet()

    def __init__(
        self,
        name: str,
        host: Host,
        *,
        num_envs: int,
        seed: Seed,
        device: torch.device,
        env_kwargs: dict[str, Any],
    ) -> None:
        self.name, self.num_envs, self.device, self.env_kwargs = name, num_envs, device, env_kwargs
        self._first_seeds: list[int] | None = small_seeds(seed, num_envs)
        self._closed = self._was_borrowed = False
        self._host, self._watchdog = host, Watchdog(name)
        try:
            self._start(self._watchdog.run("its first steps", host.describe))
        except BaseException:
            self.close()
            raise
        self.open_batches.add(self)

    @property
    def was_borrowed(self) -> bool:
        return self._was_borrowed or self._host.is_disturbed

    @was_borrowed.setter
    def was_borrowed(self, value: bool) -> None:
        self._was_borrowed = value

    def _start(self, found: Description) -> None:
        self.observation_space = batch_observation_space(found)
        self.action_space = found.action_space
        self.task_id, self.is_minigrid, self.normalizers = found.task, found.is_minigrid, found.normalizers
        self.has_true_steps = found.has_true_steps
        self.max_episode_steps, self.render_fps = found.max_episode_steps, found.render_fps
        self.goal_conditioned, self.goals_need_info = found.goal_conditioned, found.goals_need_info
        leaves = observation_leaves(self.observation_space)
        self._convert_actions = ActionConverter(self.action_space, self.num_envs)
        self._mask_format = MaskFormat(self.action_space, found.mask_source) if found.mask_source else None

        from_obs = {
            name: entry
            for name, entry in observation_fields(leaves).items()
            if name not in found.state_fields
        }
        self._field_paths = {name: path for name, (path, _) in from_obs.items()}
        self.fields = {name: field for name, (_, field) in from_obs.items()}
        self.fields |= {name: Field(*entry) for name, entry in found.state_fields.items()}
        for key, shape in found.info_shapes.items():
            if key in SUCCESS_KEYS:
                self.fields.setdefault("success", Field("1 when the task is solved, else 0", shape))
            else:
                self.fields.setdefault(key, Field(f"info[{key!r}]; 0 where it is missing", shape))

        shapes = {name: field.shape for name, field in self.fields.items() if name not in from_obs}
        if mask_size := self._mask_format.size if self._mask_format else 0:
            self.fields |= mask_field(mask_size)
        layout = step_layout(leaves, self.action_space, self.num_envs, mask_size, found.has_true_steps)
        paths = tuple(leaf.path for leaf in leaves)
        plan = Plan(
            found, layout, paths, text_paths(found.observation_space, leaves), shapes, self._first_seeds or ()
        )
        memory = self._watchdog.run("being built", self._host.start, plan, self.num_envs)
        final_fields = FieldValues(self.fields, functools.partial(self._field, final=True))
        self._current_fields = FieldValues(self.fields, functools.partial(self._field, final=False))
        self._field_cache: dict[tuple[str, bool], Tensor] = {}
        self._block = StepBlock(layout, self.observation_space, final_fields, self.device, memory)
        self._watchdog.busy = self._block.arrays["busy"]
        self._category_ranges = [
            (leaf.path, np.reshape(leaf.starts, leaf.shape), np.reshape(leaf.sizes, leaf.shape))
            for leaf in leaves
            if leaf.sizes
        ]

    def reset(self, seed: Seed | None = None) -> Tree:
        seeds = self._first_seeds if seed is None else small_seeds(seed, self.num_envs)
        self._call_all("reset", seeds)
        self._first_seeds = None
        return self._publish("obs").obs

    def step(self, actions: Tensor) -> Step:
        self._require_reset()
        self._block.arrays["action"][...] = self._convert_actions(actions)
        self._call_all("step")
        return self._publish("obs", "final_obs")

    def current_fields(self) -> Mapping[str, Tensor]:
        self._require_reset()
        return self._current_fields

    def render(self, index: int = 0) -> np.ndarray:
        self._require_reset()
        row = range(self.num_envs)[index]
        return self._call_owner(row, "render", row)

    def compute_reward(
        self, achieved_goal: Tensor, desired_goal: Tensor, infos: Infos | None = None
    ) -> Tensor:
        if not self.goal_conditioned:
            return super().compute_reward(achieved_goal, desired_goal)
        return self._judge("compute_reward", achieved_goal, desired_goal, infos).float()

    def compute_terminated(
        self, achieved_goal: Tensor, desired_goal: Tensor, infos: Infos | None = None
    ) -> Tensor:
        if not self.goal_conditioned:
            return super().compute_terminated(achieved_goal, desired_goal)
        return self._judge("compute_terminated", achieved_goal, desired_goal, infos).bool()

    def step_infos(self) -> Infos:
        return [info for shard in self._call_all("step_infos") for info in shard]

    def wrapper_moments(self) -> list[Moments]:
        copies = [each for shard in self._call_all("moments") for each in shard]
        return [pooled(of_one_wrapper) for of_one_wrapper in zip(*copies, strict=True)]

    def set_wrapper_moments(self, moments: Sequence[Moments], frozen: bool) -> None:
        self._call_all("set_moments", moments, frozen)

    def close(self) -> None:
        self._closed = True
        self.open_batches.discard(self)
        self._watchdog.run("close", self._host.close)
        self._watchdog.close()

    def _require_reset(self) -> None:
        if self._first_seeds is not None:
            raise TrainingError(f"Call reset() on {self.name} first.")

    def _call_all(self, method: str, *arguments: Any) -> Any:
        return self._call(method, self._host.call_all, method, *arguments)

    def _call_owner(self, row: int, method: str, *arguments: Any) -> Any:
        return self._call(method, self._host.call_owner, row, method, *arguments)

    def _call(self, method: str, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._closed:
            raise TrainingError(f"{self.name} has been closed.")
        try:
            return self._watchdog.run(method, function, *arguments)
        except TrainingError:
            self.close()
            raise

    def _publish(self, *observations: str) -> Step:
        self._field_cache.clear()
        # A category out of range would otherwise surface as an index error deep inside a network.
        for path, start, size in self._category_ranges:
            for name in observations:
                self._check_categories(path, self._block.arrays[name, path], start, size)
        if self._mask_format and (fault := self._mask_format.first_fault(self._block.arrays["mask"])):
            self.close()
            raise TrainingError(f"{self.name} (environment {fault[0]}): {fault[1]}")
        return self._block.publish()

    def _check_categories(self, path: Path, values: np.ndarray, start: np.ndarray, size: np.ndarray) -> None:
        outside = (values - start).view(np.uint64) >= size  # a negative difference wraps to a huge one
        if outside.any():
            row = int(np.argwhere(outside)[0, 0])
            self.close()
            space, gave = tree_get(self.observation_space, path), f"{self.name} (environment {row}) gave"
            if isinstance(space, GridCodes):
                raise TrainingError(
                    f"{gave} the unknown code {values[outside][0]} in {path_name(path)}. Declare its "
                    "space as scoutrl.core.spaces.GridCodes(height, width, codes in each channel)."
                )
            raise TrainingError(
                f"{gave} {values[row]} for {path_name(path)}, which is outside its space, {space}."
            )

    def _field(self, name: str, final: bool) -> Tensor:
        if name == ACTION_MASK:
            return self._block.tensor("final_mask" if final else "mask")
        if name in self._field_paths:
            step = self._block.step
            leaf: Tensor = tree_get(step.final_obs if final else step.obs, self._field_paths[name])
            return leaf.float()
        if (name, final) not in self._field_cache:
            values = np.concatenate(self._call_all("field", name, final))
            self._field_cache[name, final] = torch.from_numpy(values).to(self.device)
        return self._field_cache[name, final]

    def _judge(self, function: str, achieved: Tensor, desired: Tensor, infos: Infos | None) -> Tensor:
        if len(achieved) != len(desired):
            raise ConfigError(f"{function} got {len(achieved)} achieved and {len(desired)} desired goals.")
        goals = [
            goal.numpy(force=True).astype(tree_get(self.observation_space, (key,)).dtype)
            for key, goal in (("achieved_goal", achieved), ("desired_goal", desired))
        ]
        values = self._call_owner(0, "judge_goals", function, *goals, infos)
        return torch.tensor(values, device=achieved.device)


def batch_observation_space(found: Description) -> spaces.Space[Any]:
    return _with_grid_codes(with_words(found.observation_space), found.grids)


def _with_grid_codes(space: Any, grids: Mapping[Path, tuple[int, ...]], path: Path = ()) -> spaces.Space[Any]:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _with_grid_codes(space[key], grids, (*path, key))) for key in space])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(_with_grid_codes(each, grids, (*path, key)) for key, each in enumerate(space))
    is_plain_grid = path in grids and type(space) is spaces.Box and space.dtype.kind in "iu"
    return GridCodes.shaped(space.shape, grids[path], space.dtype) if is_plain_grid else space
