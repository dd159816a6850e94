"""Turning a task's functions for one instance into a CPU loop or a CUDA kernel over the batch."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numba.extending import overload, register_jitable
from torch import Tensor

from ...core.errors import TrainingError
from ...core.kernels.cuda import device_array, import_cuda, on_current_stream
from ...core.kernels.jit import named
from ...core.kernels.program import Program, Stage, even_parts
from ...core.kernels.threads import kernel_threads
from ..faults import describe_fault
from .buffers import Batch, Buffers, Leaves, views
from .cuda import compile_task
from .task import FOLDER, Array, Task
from .user_code import UserCode

STEP, RESET, OBSERVE = range(3)
"""What a launch does to every instance. One kernel serves all three, so a task compiles once."""

ROWS_PER_THREAD = 256
"""Fewer step in about the time that it takes to hand them to another thread."""

_BLOCK_SIZE = 64  # small blocks spread a few thousand instances over many multiprocessors


def rows(arrays: tuple[Array, ...], index: int) -> tuple[Array, ...]:
    return tuple(array[index] for array in arrays)


def copy_each(sources: tuple[Array, ...], targets: tuple[Array, ...]) -> None:
    for source, target in zip(sources, targets, strict=True):
        _copy(source, target)


# The arrays differ in type, so compiled code cannot loop over them: these unroll while compiling.
@overload(rows, strict=False)
def _compiled_rows(arrays: Any, index: Any) -> Callable[..., Any]:
    if len(arrays) == 1:
        return lambda arrays, index: (arrays[0][index],)
    return lambda arrays, index: (arrays[0][index],) + rows(arrays[1:], index)  # noqa: RUF005


@overload(copy_each, strict=False)
def _compiled_copy_each(sources: Any, targets: Any) -> Callable[..., Any]:
    def first_then_rest(sources: Any, targets: Any) -> None:
        _copy(sources[0], targets[0])
        copy_each(sources[1:], targets[1:])

    return first_then_rest if len(sources) > 1 else lambda sources, targets: _copy(sources[0], targets[0])


@register_jitable
def _copy(source: Array, target: Array) -> None:
    for index in range(len(target)):
        target[index] = source[index]


@register_jitable(forceinline=True)  # a call would copy the descriptors of all the arrays, for every instance
def _advance(
    reset: Any,
    step: Any,
    observe: Any,
    row: int,
    batch: Batch,
    obs: Leaves,
    final_obs: Leaves,
    params: Any,
    limit: int,
    mode: int,
) -> None:
    index = row % len(batch.state)
    state, rng, next_row = batch.state[index], batch.rng[index], rows(obs, row)
    if mode == STEP:
        step_count = batch.step_count[index] + 1
        reward, terminated = step(state, batch.action[row], step_count, params, rng)
        truncated = step_count >= limit and not terminated
        batch.step_count[index] = batch.final_step_count[row] = step_count
        batch.reward[row] = reward
        batch.terminated[row] = terminated
        batch.truncated[row] = truncated
        batch.ended[row] = terminated or truncated
        _copy(state, batch.successors[row])
        final_row = rows(final_obs, row)
        observe(state, params, final_row)
        if not (terminated or truncated):
            copy_each(final_row, next_row)
            return
        _copy(state, batch.final_state[index])
    if mode != OBSERVE:
        reset(state, params, rng)
        batch.step_count[index] = 0
        _copy(state, batch.restarts[row])
    observe(state, params, next_row)


def launcher(task: Task, buffers: Buffers) -> Callable[[int], None]:
    """A function that runs one of STEP, RESET and OBSERVE in place on a batch of tensors."""
    return (_cuda_launcher if buffers[0].state.is_cuda else _cpu_launcher)(task, buffers)


def _limit(task: Task) -> int:
    return task.max_episode_steps or np.iinfo(np.int64).max


class CpuKernel:
    """A stage for each mode.

    A user's task checks every index, since one past a state is in its neighbour's.
    """

    def __init__(self, task: Task, buffers: Buffers) -> None:
        self._name, self._functions = task.name, (task.reset, task.step, task.observe)
        self._arguments = (*views(buffers, Tensor.numpy), task.params, _limit(task))
        self._failed = np.full(1, -1)
        modes = STEP, RESET, OBSERVE
        if task.is_built_in:
            loop = cpu_loop(*self._functions, task.sources)
            self.stages = [loop.bind(*self._arguments, mode) for mode in modes]
            return
        code = UserCode(*self._functions, _advance, params=task.params)
        loop = checked_loop(*self._functions, task.sources, code.digest)
        with code.compiling(boundscheck=True):
            self.stages = [loop.bind(self._failed, *self._arguments, mode) for mode in modes]

    def check(self, mode: int = STEP) -> None:
        """Raise what a stage could only note."""
        if (row := self._failed.item()) >= 0:
            self._failed[0] = -1
            cause = _cause_in_python(lambda: _advance(*self._functions, row, *self._arguments, mode))
            raise TrainingError(f"{self._name}, environment {row % len(self._arguments[0].state)}: {cause}")


def _cpu_launcher(task: Task, buffers: Buffers) -> Callable[[int], None]:
    kernel, count = CpuKernel(task, buffers), len(buffers[0].state)
    parts = list(even_parts(0, count, max(1, min(kernel_threads(), count // ROWS_PER_THREAD))))
    programs = [Program([[(stage, *part)] for part in parts]) for stage in kernel.stages]

    def launch(mode: int) -> None:
        programs[mode]()
        kernel.check(mode)

    return launch


def _cause_in_python(repeat: Callable[[], None]) -> str:
    """Compiled code knows neither the index nor the line, but the same functions also run as Python."""
    cause = "Its kernel raised an error, or used an index that state_size or a space does not allow."
    try:
        with np.errstate(all="ignore"):
            repeat()
    except Exception as error:
        return f"{cause} Repeated in Python, that gives {describe_fault(error)}"
    return cause


@functools.cache
def cpu_loop(reset: Any, step: Any, observe: Any, sources: tuple[Path, ...]) -> Stage:
    def loop(
        start: int,
        stop: int,
        batch: Batch,
        obs: Leaves,
        final_obs: Leaves,
        params: Any,
        limit: int,
        mode: int,
    ) -> None:
        for row in range(start, stop):
            _advance(reset, step, observe, row, batch, obs, final_obs, params, limit, mode)

    return Stage(named(loop, reset, step, observe), FOLDER, *sources)


@functools.cache
def checked_loop(reset: Any, step: Any, observe: Any, sources: tuple[Path, ...], digest: str) -> Stage:
    def loop(
        start: int,
        stop: int,
        failed: Array,
        batch: Batch,
        obs: Leaves,
        final_obs: Leaves,
        params: Any,
        limit: int,
        mode: int,
    ) -> None:
        for row in range(start, stop if failed[0] < 0 else start):
            try:
                _advance(reset, step, observe, row, batch, obs, final_obs, params, limit, mode)
            except Exception:
                failed[0] = row

    return Stage(named(loop, digest), FOLDER, *sources, version=digest)


@functools.cache
def cuda_kernel(reset: Any, step: Any, observe: Any) -> Callable[..., None]:
    cuda = import_cuda()

    def kernel(batch: Batch, obs: Leaves, final_obs: Leaves, params: Any, limit: int, mode: int) -> None:
        index = cuda.grid(1)
        if index < len(batch.state):
            _advance(reset, step, observe, index, batch, obs, final_obs, params, limit, mode)

    return kernel


def _cuda_launcher(task: Task, buffers: Buffers) -> Callable[[int], None]:
    device, blocks = buffers[0].state.device, math.ceil(len(buffers[0].state) / _BLOCK_SIZE)
    with torch.cuda.device(device):
        arguments = (*views(buffers, device_array), task.params, _limit(task))
        kernel = compile_task(cuda_kernel(task.reset, task.step, task.observe), task, (*arguments, STEP))
    return functools.partial(on_current_stream(kernel, device, blocks, _BLOCK_SIZE), *arguments)
