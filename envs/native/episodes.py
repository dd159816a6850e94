"""Whole episodes of many small networks, with the policy and the dynamics in one kernel."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numba.extending import overload, register_jitable
from torch import Tensor

from ...core.actions import ActionScaler, ActionSpec
from ...core.env import Seed
from ...core.kernels.cuda import device_array, import_cuda, on_current_stream
from ...core.kernels.jit import named
from ...core.kernels.program import Program, Stage
from ...core.kernels.threads import kernel_threads
from ...core.seeding import instance_seeds
from ...core.spaces import observation_leaves, tensor_dtype
from .buffers import Leaves
from .cuda import compile_task
from .kernels import rows
from .task import FOLDER, Array, Task

_GROUP_SIZE = 16  # episodes that a CPU thread advances together, so that their tanh is one vectorised loop
_BLOCK_SIZE = 32


class Work(NamedTuple):
    genomes: Any
    """For each layer, the weights into each unit in turn, then the biases."""
    widths: Any
    unit_biases: Any
    """Holds 1 for a bias for each unit, and 0 for one for each layer."""
    inputs: Any
    """What is subtracted from each number of the observation, and what it is then multiplied by."""
    bounds: Any
    """The offset, scale, lowest and highest value of each action; for choices, only the first choice."""
    times: Any
    """The step counts at which to record the state, rising. An episode that has ended repeats its last."""
    rng: Any
    state: Any
    action: Any
    units: Any
    recorded: Any
    records: Any
    returns: Any
    lengths: Any


class EpisodeKernel:
    """Plays each genome once. Networks compute in float64, so that a saved policy repeats its episode."""

    def __init__(
        self,
        task: Task,
        widths: tuple[int, ...],
        device: torch.device,
        inputs: Array | None = None,
        unit_biases: bool = False,
    ) -> None:
        assert task.max_episode_steps is not None
        self.task, self.widths, self.device = task, widths, device
        self._leaves = observation_leaves(task.observation_space)
        scaler = ActionScaler(ActionSpec.of(task.action_space))
        self._is_discrete = isinstance(task.action_space, spaces.Discrete)
        parts = (
            (scaler.offset,) if self._is_discrete else (scaler.offset, scaler.scale, scaler.low, scaler.high)
        )
        inputs = np.array([[0.0], [1.0]]).repeat(widths[0], 1) if inputs is None else inputs
        self._constants = (
            torch.tensor(widths).to(device),
            torch.tensor([int(unit_biases)]).to(device),
            torch.tensor(inputs).to(device),
            torch.stack(parts).to(device, torch.float64),
        )
        self._allocate = functools.lru_cache(maxsize=4)(self.allocate)

    def play(self, genomes: Array, times: Array, seed: Seed) -> tuple[Tensor, Tensor, Tensor]:
        """Returns, lengths, and states of shape (genomes, times, state size), valid until the next call."""
        work, launch = self._allocate(*genomes.shape, len(times))
        work.genomes.copy_(torch.from_numpy(genomes))
        work.times.copy_(torch.from_numpy(times))
        work.rng.copy_(torch.from_numpy(instance_seeds(seed, len(genomes)).view(np.int64))[:, None])
        launch()
        return work.returns, work.lengths, work.records

    def allocate(self, count: int, genes: int, times: int) -> tuple[Work, Callable[[], None]]:
        work, obs = self.buffers(count, genes, times)
        if self.device.type == "cpu":
            return work, self.cpu_program(work, obs)
        with torch.cuda.device(self.device):
            arrays = self.arguments(work, obs, device_array)
            kernel = compile_task(cuda_kernel(*self.functions()), self.task, arrays)
        launch = on_current_stream(kernel, self.device, math.ceil(count / _BLOCK_SIZE), _BLOCK_SIZE)
        return work, functools.partial(launch, *arrays)

    def cpu_program(self, work: Work, obs: Leaves) -> Program:
        stage = _cpu_loop(*self.functions(), self.task.sources).bind(*self.arguments(work, obs, Tensor.numpy))
        return Program([[(stage, group, group + 1)] for group in range(len(work.units))])

    def functions(self) -> tuple[Any, Any, Any, Any]:
        return self.task.reset, self.task.step, self.task.observe, _choose if self._is_discrete else _scale

    def arguments(self, work: Work, obs: Leaves, view: Callable[[Tensor], Any]) -> tuple[Any, ...]:
        return Work(*map(view, work)), tuple(map(view, obs)), self.task.params, self.task.max_episode_steps

    def buffers(self, count: int, genes: int, times: int) -> tuple[Work, Leaves]:
        def zeros(dtype: torch.dtype, *shape: int) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=self.device)

        task, threads = self.task, kernel_threads()
        groups = threads * math.ceil(count / threads / _GROUP_SIZE) if self.device.type == "cpu" else count
        groups = min(groups, count)
        work = Work(
            zeros(torch.float64, count, genes),
            *self._constants,
            times=zeros(torch.int64, times),
            rng=zeros(torch.int64, count, 1),
            state=zeros(task.state_dtype, count, task.state_size),
            action=zeros(torch.int64, count)
            if self._is_discrete
            else zeros(torch.float32, count, self.widths[-1]),
            units=zeros(torch.float64, groups, 2, math.ceil(count / groups) * max(self.widths)),
            recorded=zeros(torch.int64, count),
            records=zeros(task.state_dtype, count, times, task.state_size),
            returns=zeros(torch.float64, count),
            lengths=zeros(torch.int64, count),
        )
        return work, tuple(zeros(tensor_dtype(leaf.dtype), count, leaf.size) for leaf in self._leaves)


@register_jitable(forceinline=True)
def _play_group(
    reset: Any,
    step: Any,
    observe: Any,
    act: Any,
    group: int,
    work: Work,
    obs: Leaves,
    params: Any,
    limit: int,
) -> None:
    count, groups, widths = len(work.state), len(work.units), work.widths
    first, last = count * group // groups, count * (group + 1) // groups
    for index in range(first, last):
        reset(work.state[index], params, work.rng[index])
        work.returns[index] = work.lengths[index] = work.recorded[index] = 0
        _record(work, index, 0)
    running = last - first
    for step_count in range(1, limit + 1):
        for index in range(first, last):
            if not work.lengths[index]:
                leaves = rows(obs, index)
                observe(work.state[index], params, leaves)
                seen = work.units[group, 0, (index - first) * widths[0] :]
                gather(leaves, seen)
                for column in range(widths[0]):
                    seen[column] = (seen[column] - work.inputs[0, column]) * work.inputs[1, column]
        _forward(work.genomes[first:last], widths, work.unit_biases[0], work.units[group])
        outputs = work.units[group, (len(widths) - 1) % 2]
        for index in range(first, last):
            if not work.lengths[index]:
                start = (index - first) * widths[-1]
                act(outputs[start : start + widths[-1]], work.bounds, work.action, index)
                reward, ended = step(
                    work.state[index], work.action[index], step_count, params, work.rng[index]
                )
                work.returns[index] += np.float32(reward)
                if ended or step_count == limit:
                    work.lengths[index] = step_count
                    running -= 1
                _record(work, index, limit if ended else step_count)
        if not running:
            return


@register_jitable(forceinline=True)
def _record(work: Work, index: int, step_count: int) -> None:
    slot = work.recorded[index]
    while slot < len(work.times) and work.times[slot] <= step_count:
        for column in range(work.state.shape[1]):
            work.records[index, slot, column] = work.state[index, column]
        slot += 1
        work.recorded[index] = slot


@register_jitable(forceinline=True)
def _forward(genomes: Array, widths: Array, unit_biases: int, units: Array) -> None:
    """The two rows of `units` take turns to hold a layer of all the genomes, from the inputs in the first."""
    u = np.uint64  # an unsigned index needs no test for counting from the end
    start = 0
    for layer in range(len(widths) - 1):
        inputs, outputs = units[layer % 2], units[1 - layer % 2]
        fan_in, width = widths[layer], widths[layer + 1]
        for member in range(len(genomes)):
            genome = genomes[member]
            for unit in range(width):
                total = genome[u(start + fan_in * width + unit * unit_biases)]
                for source in range(fan_in):
                    total += genome[u(start + unit * fan_in + source)] * inputs[u(member * fan_in + source)]
                outputs[u(member * width + unit)] = total
        for unit in range(len(genomes) * width):
            outputs[unit] = half_tanh(outputs[unit])
        start += fan_in * width + (width if unit_biases else 1)


@register_jitable(forceinline=True)
def half_tanh(z: float) -> float:
    """tanh(z / 2) to within 1e-15: a continued fraction at z / 16, doubled three times. It vectorises."""
    x = (-40.0 if z < -40 else 40.0 if z > 40 else z) * 0.0625
    square = x * x
    above = x * (135135 + square * (17325 + square * (378 + square)))
    below = 135135 + square * (62370 + square * (3150 + square * 28))
    above, below = 2 * above * below, above * above + below * below
    above, below = 2 * above * below, above * above + below * below
    return 2 * above * below / (above * above + below * below)


@register_jitable(forceinline=True)
def _scale(outputs: Array, bounds: Array, action: Array, index: int) -> None:
    for part in range(len(outputs)):
        value = bounds[0, part] + bounds[1, part] * outputs[part]
        action[index, part] = min(max(value, bounds[2, part]), bounds[3, part])


@register_jitable(forceinline=True)
def _choose(outputs: Array, bounds: Array, action: Array, index: int) -> None:
    best = 0
    for choice in range(1, len(outputs)):
        best = choice if outputs[choice] > outputs[best] else best
    action[index] = best + int(bounds[0, 0])


def gather(leaves: Leaves, target: Array) -> None:
    """Write the arrays one after another, rounded to float32 as every policy reads them."""
    values = np.concatenate(leaves, dtype=np.float32)
    target[: len(values)] = values


@overload(gather, strict=False)
def _compiled_gather(leaves: Any, target: Any) -> Callable[..., Any]:
    def first_then_rest(leaves: Any, target: Any) -> None:
        _round_into(leaves[0], target)
        gather(leaves[1:], target[len(leaves[0]) :])

    return first_then_rest if len(leaves) > 1 else lambda leaves, target: _round_into(leaves[0], target)


@register_jitable(forceinline=True)
def _round_into(source: Array, target: Array) -> None:
    for index in range(len(source)):
        target[index] = np.float32(source[index])


@functools.cache
def _cpu_loop(reset: Any, step: Any, observe: Any, act: Any, sources: tuple[Path, ...]) -> Stage:
    def loop(start: int, stop: int, work: Work, obs: Leaves, params: Any, limit: int) -> None:
        for group in range(start, stop):
            _play_group(reset, step, observe, act, group, work, obs, params, limit)

    return Stage(named(loop, reset, step, observe, act), FOLDER, *sources)


@functools.cache
def cuda_kernel(reset: Any, step: Any, observe: Any, act: Any) -> Callable[..., None]:
    cuda = import_cuda()

    def kernel(work: Work, obs: Leaves, params: Any, limit: int) -> None:
        index = cuda.grid(1)
        if index < len(work.units):
            _play_group(reset, step, observe, act, index, work, obs, params, limit)

    return kernel
