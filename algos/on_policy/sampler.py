"""PPO's rollouts in kernels.

On a native task, no Python runs between the steps on a CPU, or in a CUDA graph.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from ...core.in_place import InPlaceRollout
from ...core.kernels import cuda
from ...core.kernels.program import Bound, Call, Program, even_parts, row_stage
from ...core.kernels.threads import kernel_threads
from ...core.nn.distributions import GaussianHead
from ...core.nn.passes import Pass, Rows, Tensors
from ...core.tree import Tree, tree_map
from . import fused_kernel
from .encoding import Encoding, can_encode
from .networks import Feedforward, Recurrent, head_values
from .sampling_kernel import Draw, draw_categorical, draw_gaussian

_FEWEST_ENVS = 8  # for a thread that takes them through a whole rollout
_STEP_WORTH_A_THREAD = 400_000  # multiplications


def make_sampler(networks: Feedforward, generator: torch.Generator) -> "Sampler | None":
    """None where only torch can choose the actions."""
    policy, collector = networks.policy, networks.collector
    if not networks.has_plain_outputs:
        return None
    on_cpu = policy.device.type == "cpu"
    if not (
        networks.runs_on_kernels and can_encode(policy.preprocessor, collector.obs)
        if on_cpu
        else cuda.can_launch(policy.device)
    ):
        return None
    has_usual_actions = policy.to_env.dtype is (
        torch.float32 if policy.spec.action.continuous else torch.int64
    )
    storage = collector.in_place_rollout() if has_usual_actions else None
    if on_cpu:
        return CpuSampler(networks, generator, storage)
    return GpuSampler(networks, generator, storage) if storage else None


class Sampler:
    """With `storage`, its tensors have a row for each step of each environment; else, for one step."""

    def __init__(
        self, networks: Feedforward, generator: torch.Generator, storage: InPlaceRollout | None
    ) -> None:
        self._networks, self._generator, self._storage = networks, generator, storage
        self._collector, self._policy = collector, policy = networks.collector, networks.policy
        self._steps, self._envs = collector.steps if storage else 1, collector.env.num_envs
        self._is_continuous = isinstance(policy.head, GaussianHead)
        self._draw_row = draw_gaussian if self._is_continuous else draw_categorical
        rows, spec, scaler = self._steps * self._envs, policy.spec, policy.to_env
        zeros = functools.partial(torch.zeros, device=policy.device)
        dtype = torch.float32 if self._is_continuous else torch.int64
        bounds = (
            (scaler.offset, scaler.scale, scaler.low, scaler.high)
            if self._is_continuous
            else (scaler.offset,)
        )
        self._bounds = bounds
        self._draw = Draw(
            outputs=zeros(rows, networks.actor_tower.last.out_features),
            noise=zeros(rows, spec.action.size),
            mask=zeros(rows, sum(spec.action.sizes) * spec.masked, dtype=torch.bool),
            action=zeros(rows, spec.action.size, dtype=dtype),
            log_prob=zeros(rows),
            for_env=storage.rollout.action.view(rows, -1)
            if storage
            else zeros(rows, spec.action.size, dtype=dtype),
            head=head_values(policy),
            bounds=torch.stack(bounds).to(dtype),
        )
        self._memory = networks.actor_memory if isinstance(networks, Recurrent) else None
        self._states = zeros(self._steps + 1, self._envs, policy.memory.size)
        """The memory before each step, and after the last."""

    def collect(self) -> None:
        assert self._storage is not None
        shape = self._steps, self._envs
        memory = None if self._memory is None else (self._states[:-1], self._storage.starts[:-1])
        extras = self._draw.action.unflatten(0, shape), self._draw.log_prob.view(shape), memory
        self._collector.collect_in_place(self._storage, self._advance, extras)

    def _advance(self) -> None:
        noise = self._draw.noise
        (noise.normal_ if self._is_continuous else noise.uniform_)(generator=self._generator)
        if self._memory is not None:
            torch.mul(self._memory, ~self._collector.starts[:, None], out=self._states[0])
        self._play()
        if self._memory is not None:
            self._memory.copy_(self._states[-1])

    def _play(self) -> None:
        raise NotImplementedError


class CpuSampler(Sampler):
    def __init__(
        self, networks: Feedforward, generator: torch.Generator, storage: InPlaceRollout | None
    ) -> None:
        super().__init__(networks, generator, storage)
        collector, rows = self._collector, Rows(self._steps * self._envs, tile=96)
        obs = storage.rollout.obs if storage else collector.obs
        self._encoding = encoding = Encoding(self._policy.preprocessor, obs, rows.count)
        tensors = Tensors()
        tensors.point_at(dense=encoding.dense, codes=encoding.codes, outputs=self._draw.outputs)
        starts = storage.starts if storage else collector.starts
        tensors.point_at(states=self._states, next_states=self._states[1:], starts=starts)
        arrays = cuda.with_arrays(self._draw, Tensor.numpy)
        draw = row_stage(self._draw_row, fused_kernel).bind(rows.positions.numpy(), arrays)
        after: list[Bound] = [draw, storage.stage] if storage else [draw]

        network = networks.actor.mlp.networks[0]  # type: ignore[union-attr]
        useful = (
            self._envs // _FEWEST_ENVS if storage else self._envs * network.row_cost // _STEP_WORTH_A_THREAD
        )
        has_wide_codes = encoding.codes is not None and encoding.codes.dtype is torch.int64
        preparations, tasks = [], []
        for part in even_parts(0, self._envs, max(1, min(kernel_threads(), useful, self._envs))):
            actor, calls = Pass(network, tensors, rows, has_wide_codes=has_wide_codes), list[Call]()
            for first, end in rows.tiles(*part):
                for start in range(first, rows.count, self._envs):
                    stop = start + end - first
                    calls += [(stage, start, stop) for stage in encoding.stages] + actor.forward(start, stop)
                    calls += [(stage, start, stop) for stage in after]
            preparations.append(actor.prepare())
            tasks.append(calls)
        self._prepare, self._program = Program(preparations), Program(tasks)

    def collect(self) -> None:
        self._encoding.refresh()
        if self._is_continuous:
            self._draw.bounds.copy_(torch.stack(self._bounds))
        self._prepare()
        super().collect() if self._storage else self._collector.collect(self._act)

    def _play(self) -> None:
        self._program()

    def _act(self, _obs: Tree) -> tuple[Tensor, Tree]:
        """The kernels read the observations where the collector keeps them."""
        draw, scaler = self._draw, self._policy.to_env
        if draw.mask.shape[1]:
            draw.mask.copy_(self._collector.env.current_action_mask())
        self._advance()
        is_usual = scaler.dtype is draw.for_env.dtype
        for_env = draw.for_env.view(-1, *scaler.spec.shape).clone() if is_usual else scaler(draw.action)
        memory = None if self._memory is None else (self._states[0], self._collector.starts)
        return for_env, (draw.action, draw.log_prob, memory)


class GpuSampler(Sampler):
    def _play(self) -> None:
        storage: Any = self._storage
        draw, envs = self._draw, self._envs
        if self._is_continuous:
            draw.bounds.copy_(torch.stack(self._bounds))
        for step in range(self._steps):
            features = self._policy.preprocessor(tree_map(lambda each, step=step: each[step], storage.obs))
            state = None if self._memory is None else self._states[step]
            ((outputs, state),) = self._networks.actor([features], [state], storage.starts[step : step + 1])
            if state is not None:
                self._states[step + 1].copy_(state)
            rows = (each[step * envs : (step + 1) * envs] for each in draw[1:6])
            cuda.for_each(self._draw_row, envs, Draw._make([outputs, *rows, *draw[6:]]), fused_kernel)
            storage.launch(step)
