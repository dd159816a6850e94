"""The gymnasium backend: tensors on the outside, shards of plain environments on the inside."""

import functools
import logging
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from ...core.env import Env, Field, FieldValues, Seed, Step
from ...core.errors import ConfigError, TrainingError
from ...core.seeding import instance_seeds
from ...core.spaces import GridCodes, observation_leaves, tensor_dtype
from ...core.tree import Path, Tree, path_name, tree_get
from ..batches import ActionConverter, observation_fields, space_tree
from ..sources import Target
from .block import Layout
from .hosts import InProcess, Workers
from .probe import Description
from .recipe import Recipe
from .shard import SUCCESS_KEYS, Plan

logger = logging.getLogger("scoutrl")


class GymnasiumEnv(Env):
    backend = "gymnasium"

    def __init__(
        self,
        target: Target,
        *,
        num_envs: int,
        seed: Seed,
        device: torch.device,
        env_kwargs: dict[str, Any],
        workers: int = 0,
        render: bool = False,
    ) -> None:
        self.name, self.num_envs, self.device, self.env_kwargs = target.name, num_envs, device, env_kwargs
        self._first_seeds: list[int] | None = self._seeds(seed)
        self._closed = False
        recipe = Recipe.of(target, env_kwargs, render)
        self._host = Workers(recipe, workers) if workers else InProcess(recipe)
        try:
            self._start(recipe, self._host.describe())
        except BaseException:
            self.close()
            raise

    def _start(self, recipe: Recipe, found: Description) -> None:
        self.observation_space, self.action_space = _with_grid_codes(found), found.action_space
        self.max_episode_steps, self.render_fps = found.max_episode_steps, found.render_fps
        self.goal_conditioned = found.goal_conditioned
        leaves = observation_leaves(self.observation_space)
        self._convert_actions = ActionConverter(self.action_space, self.num_envs)
        if found.lost_mission:
            _warn_of_lost_mission(self.name, found.lost_mission)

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

        arrays: dict[Hashable, tuple[tuple[int, ...], str]] = {
            (name, leaf.path): (leaf.shape, str(tensor_dtype(leaf.dtype)).removeprefix("torch."))
            for name in ("obs", "final_obs")
            for leaf in leaves
        }
        arrays |= {"reward": ((), "float32"), "terminated": ((), "bool"), "truncated": ((), "bool")}
        arrays["action"] = (self.action_space.shape or (), str(self.action_space.dtype))
        layout = Layout(self.num_envs, arrays)
        shapes = {name: field.shape for name, field in self.fields.items() if name not in from_obs}
        plan = Plan(recipe, found, layout, tuple(leaf.path for leaf in leaves), shapes)
        self._share(layout, self._host.start(plan, self.num_envs))
        self._category_ranges = [
            (leaf.path, np.reshape(leaf.starts, leaf.shape), np.reshape(leaf.sizes, leaf.shape))
            for leaf in leaves
            if leaf.kind == "categorical"
        ]

    def _share(self, layout: Layout, block: Any) -> None:
        """Build the one `Step` that every step returns, over the block or over its copy on the GPU."""
        self._arrays = layout.views(block)
        self._block = torch.frombuffer(block, dtype=torch.uint8)
        self._device_block = self._block.to(self.device)

        def tensor(key: Hashable) -> Tensor:
            slot = layout.slots[key]
            return self._device_block[slot.start : slot.stop].view(tensor_dtype(slot.dtype)).view(slot.shape)

        self._field_cache: dict[tuple[str, bool], Tensor] = {}
        self._current_fields = FieldValues(self.fields, functools.partial(self._field, final=False))
        self._step = Step(
            obs=space_tree(self.observation_space, lambda path: tensor(("obs", path))),
            final_obs=space_tree(self.observation_space, lambda path: tensor(("final_obs", path))),
            reward=tensor("reward"),
            terminated=tensor("terminated"),
            truncated=tensor("truncated"),
            fields=FieldValues(self.fields, functools.partial(self._field, final=True)),
        )

    def reset(self, seed: Seed | None = None) -> Tree:
        self._call(self._host.call_all, "reset", self._first_seeds if seed is None else self._seeds(seed))
        self._first_seeds = None
        self._publish("obs")
        return self._step.obs

    def step(self, actions: Tensor) -> Step:
        self._require_reset()
        self._arrays["action"][...] = self._convert_actions(actions)
        self._call(self._host.call_all, "step")
        self._publish("obs", "final_obs")
        return self._step

    def current_fields(self) -> Mapping[str, Tensor]:
        self._require_reset()
        return self._current_fields

    def render(self, index: int = 0) -> np.ndarray:
        self._require_reset()
        frame: np.ndarray = self._call(
            self._host.call_owner, row := range(self.num_envs)[index], "render", row
        )
        return frame

    def compute_reward(self, achieved_goal: Tensor, desired_goal: Tensor) -> Tensor:
        if not self.goal_conditioned:
            return super().compute_reward(achieved_goal, desired_goal)
        return self._judge("compute_reward", achieved_goal, desired_goal, torch.float32)

    def compute_terminated(self, achieved_goal: Tensor, desired_goal: Tensor) -> Tensor:
        if not self.goal_conditioned:
            return super().compute_terminated(achieved_goal, desired_goal)
        return self._judge("compute_terminated", achieved_goal, desired_goal, torch.bool)

    def close(self) -> None:
        self._closed = True
        self._host.close()

    def _seeds(self, seed: Seed) -> list[int]:
        # Many environments pass their seed on to code that takes a 32-bit integer.
        return [int(value) % 2**31 for value in instance_seeds(seed, self.num_envs)]

    def _require_reset(self) -> None:
        if self._first_seeds is not None:
            raise TrainingError(f"Call reset() on {self.name} first.")

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._closed:
            raise TrainingError(f"{self.name} has been closed.")
        try:
            return function(*arguments)
        except TrainingError:
            self.close()
            raise

    def _publish(self, *observations: str) -> None:
        self._field_cache.clear()
        # A category out of range would otherwise surface as an index error deep inside a network.
        for path, start, size in self._category_ranges:
            for name in observations:
                self._check_categories(path, self._arrays[name, path], start, size)
        if self._device_block is not self._block:
            self._device_block.copy_(self._block)

    def _check_categories(self, path: Path, values: np.ndarray, start: np.ndarray, size: np.ndarray) -> None:
        outside = (values - start).view(np.uint64) >= size  # a negative difference wraps to a huge one
        if outside.any():
            row = int(np.argwhere(outside)[0, 0])
            self.close()
            raise TrainingError(
                f"{self.name} (environment {row}) gave {values[row]} for {path_name(path)}, "
                f"which is outside its space, {tree_get(self.observation_space, path)}."
            )

    def _field(self, name: str, final: bool) -> Tensor:
        if name in self._field_paths:
            leaf: Tensor = tree_get(
                self._step.final_obs if final else self._step.obs, self._field_paths[name]
            )
            return leaf.float()
        if (name, final) not in self._field_cache:
            values = np.concatenate(self._call(self._host.call_all, "field", name, final))
            self._field_cache[name, final] = torch.from_numpy(values).to(self.device)
        return self._field_cache[name, final]

    def _judge(self, function: str, achieved: Tensor, desired: Tensor, dtype: torch.dtype) -> Tensor:
        if len(achieved) != len(desired):
            raise ConfigError(f"{function} got {len(achieved)} achieved and {len(desired)} desired goals.")
        goals = [
            goal.numpy(force=True).astype(tree_get(self.observation_space, (key,)).dtype)
            for key, goal in (("achieved_goal", achieved), ("desired_goal", desired))
        ]
        values = self._call(self._host.call_owner, 0, "judge_goals", function, *goals)
        return torch.tensor(values, dtype=dtype, device=achieved.device)


def _with_grid_codes(found: Description) -> spaces.Space[Any]:
    space = found.observation_space
    if found.code_sizes is None:
        return space
    image = space["image"] if isinstance(space, spaces.Dict) else space
    assert image.shape is not None
    codes = GridCodes(image.shape[0], image.shape[1], found.code_sizes)
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, codes if key == "image" else part) for key, part in space.spaces.items()])
    return codes


@functools.cache  # once, although evaluation builds the environment again
def _warn_of_lost_mission(name: str, example: str) -> None:
    logger.warning(
        "The mission of %s changes between episodes (for example %r), but text is left out of observations, "
        "so the agent may not know what is asked. minigrid's DictObservationSpaceWrapper encodes it.",
        name,
        example,
    )
