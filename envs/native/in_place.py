"""Whole rollouts of a native task. Fields are read once, from all of its states."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...core.in_place import InPlaceRollout
from ...core.memory import require_memory
from ...core.transition import Transition
from ...core.tree import Tree, tree_map
from . import kernels
from .buffers import OF_ENVIRONMENTS, Batch, Buffers, allocate, shape_like
from .task import Task


class NativeRollout(InPlaceRollout):
    def __init__(self, task: Task, live: Batch, steps: int, fields: Sequence[str]) -> None:
        """It steps the environments of `live`."""
        self._task, self._live, self._steps, self._envs = task, live, steps, len(live.state)
        device, envs = live.state.device, self._envs
        state_bytes = 2 * steps * live.state.nbytes * bool(fields)
        require_memory(state_bytes, device, f"A rollout of {steps:,} steps", "algo.rollout_steps")
        rows, obs, final_obs = allocate(task, envs, device, steps=steps + 1, keeps_states=bool(fields))
        self.obs, self.starts = self._tree(obs), self._by_step(rows.ended)

        shared = {name: getattr(live, name) for name in OF_ENVIRONMENTS}
        self._batch = batch = rows._replace(ended=rows.ended[envs:], **shared)
        buffers = batch, tuple(each[envs:] for each in obs), final_obs
        if device.type == "cpu":
            self._kernel = kernels.CpuKernel(task, buffers)
            self.stage = self._kernel.stages[kernels.STEP]
        else:
            self._launches = [kernels.launcher(task, _of_step(buffers, step, envs)) for step in range(steps)]

        def field_storage() -> dict[str, Tensor]:
            shapes = {name: task.fields[name].shape if name in task.fields else () for name in fields}
            return {name: torch.zeros(steps, envs, *shape, device=device) for name, shape in shapes.items()}

        self.rollout = Transition(
            obs=tree_map(lambda each: each[:-1], self.obs),
            action=rows.action.view(steps + 1, envs, *(task.action_space.shape or ()))[:-1],
            reward=self._by_step(rows.reward)[:-1],
            next_obs=tree_map(lambda each: each[:-1], self._tree(final_obs)),
            terminated=self._by_step(rows.terminated)[:-1],
            truncated=self._by_step(rows.truncated)[:-1],
            fields=field_storage(),
            next_fields=field_storage(),
        )

    def launch(self, step: int) -> None:
        self._launches[step](kernels.STEP)

    def begin(self) -> None:
        for name, values in self.rollout.fields.items():
            if name in self._task.fields:
                values[0] = self._task.fields[name].read(self._live.state)

    def finish(self) -> None:
        batch, count = self._batch, self._steps * self._envs
        if batch.state.is_cpu:
            self._kernel.check()
        if not self.rollout.fields:
            return
        has_ended = batch.ended[: count - self._envs]
        rows = has_ended.nonzero()[:, 0] if has_ended.is_cpu else None
        for name in self.rollout.fields:
            before, after = (
                each[name].flatten(0, 1) for each in (self.rollout.fields, self.rollout.next_fields)
            )
            if name not in self._task.fields:
                after.copy_(batch.final_step_count[:count])
                torch.sub(after, 1, out=before)
                continue
            read, later = self._task.fields[name].read, before[self._envs :]
            after.copy_(read(batch.successors[:count]))
            later.copy_(after[: len(later)])
            if rows is None and len(later):
                is_new = has_ended.view(-1, *[1] * (later.ndim - 1))
                later.copy_(torch.where(is_new, read(batch.restarts[: len(later)]), later))
            elif rows is not None and len(rows):
                later[rows] = read(batch.restarts[rows]).float()

    def _by_step(self, rows: Tensor) -> Tensor:
        return rows.unflatten(0, (self._steps + 1, self._envs))

    def _tree(self, leaves: Sequence[Tensor]) -> Tree:
        return tree_map(self._by_step, shape_like(self._task.observation_space, iter(leaves)))


def _of_step(buffers: Buffers, step: int, envs: int) -> Buffers:
    batch, obs, final_obs = buffers
    rows = slice(step * envs, (step + 1) * envs)
    own = {name: each[rows] for name, each in batch._asdict().items() if name not in OF_ENVIRONMENTS}
    return batch._replace(**own), tuple(each[rows] for each in obs), tuple(each[rows] for each in final_obs)
