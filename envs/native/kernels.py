"""Turning a task's functions for one instance into a CPU loop or a CUDA kernel over the batch."""

import functools
import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np
import torch
from numba.core.serialize import dumps
from numba.extending import overload, register_jitable
from torch import Tensor

from ...core.errors import TrainingError
from ...core.kernels.jit import cpu_kernel, kernel_threads, rebuilt_after_fork
from ..faults import describe_fault
from .cuda import compile_for_cuda, device_array, import_cuda, on_current_stream
from .task import FOLDER, Array, Task
from .user_code import UserCode

STEP, RESET, OBSERVE = range(3)
"""What a launch does to every instance. One kernel serves all three, so a task compiles once."""

PARALLEL_FROM = 1024
"""A smaller batch steps in about the time that it takes to wake other threads."""

_BLOCK_SIZE = 64  # small blocks spread a few thousand instances over many multiprocessors


class Batch(NamedTuple):
    """The arrays that a kernel works on, with one row for each instance."""

    state: Any
    rng: Any
    step_count: Any
    action: Any
    reward: Any
    terminated: Any
    truncated: Any
    final_state: Any
    """Written only where an episode ends."""
    final_step_count: Any


Leaves: TypeAlias = tuple[Any, ...]
"""Observations: an array of shape (num_envs, size) for each leaf of the space."""

Buffers: TypeAlias = tuple[Batch, Leaves, Leaves]
"""The batch, `obs` and `final_obs`. They stay apart because parallel loops cannot take nested tuples."""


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
    for index in range(len(source)):
        target[index] = source[index]


@register_jitable(forceinline=True)  # a call would copy the descriptors of all the arrays, for every instance
def _advance(
    reset: Any,
    step: Any,
    observe: Any,
    index: int,
    batch: Batch,
    obs: Leaves,
    final_obs: Leaves,
    params: Any,
    limit: int,
    mode: int,
) -> None:
    state, rng, next_row = batch.state[index], batch.rng[index], rows(obs, index)
    if mode == STEP:
        step_count = batch.step_count[index] + 1
        reward, terminated = step(state, batch.action[index], step_count, params, rng)
        truncated = step_count >= limit and not terminated
        batch.step_count[index] = batch.final_step_count[index] = step_count
        batch.reward[index] = reward
        batch.terminated[index] = terminated
        batch.truncated[index] = truncated
        final_row = rows(final_obs, index)
        observe(state, params, final_row)
        if not (terminated or truncated):
            copy_each(final_row, next_row)
            return
        _copy(state, batch.final_state[index])
    if mode != OBSERVE:
        reset(state, params, rng)
        batch.step_count[index] = 0
    observe(state, params, next_row)


@register_jitable(forceinline=True)
def _advance_or_note(
    failed: Array,
    reset: Any,
    step: Any,
    observe: Any,
    index: int,
    batch: Batch,
    obs: Leaves,
    final_obs: Leaves,
    params: Any,
    limit: int,
    mode: int,
) -> None:
    """A parallel loop would swallow the error."""
    try:
        _advance(reset, step, observe, index, batch, obs, final_obs, params, limit, mode)
    except Exception:
        failed[0] = index


def launcher(task: Task, buffers: Buffers) -> Callable[[int], None]:
    """A function that runs one of STEP, RESET and OBSERVE in place on a batch of tensors."""
    limit = task.max_episode_steps or np.iinfo(np.int64).max
    build = _cuda_launcher if buffers[0].state.is_cuda else _cpu_launcher
    return build(task, buffers, limit)


def views(buffers: Buffers, view: Callable[[Tensor], Any]) -> Buffers:
    batch, obs, final_obs = buffers
    return Batch(*map(view, batch)), tuple(map(view, obs)), tuple(map(view, final_obs))


def _cpu_launcher(task: Task, buffers: Buffers, limit: int) -> Callable[[int], None]:
    arguments = (*views(buffers, Tensor.numpy), task.params, limit)
    parallel = len(buffers[0].state) >= PARALLEL_FROM and torch.get_num_threads() > 1 and kernel_threads() > 1
    build = _unchecked_launcher if task.is_built_in else _checked_launcher
    if parallel:
        return rebuilt_after_fork(lambda: build(task, arguments, kernel_threads() > 1))
    return build(task, arguments, False)


def _unchecked_launcher(task: Task, arguments: tuple[Any, ...], parallel: bool) -> Callable[[int], None]:
    loop = cpu_loop(task.reset, task.step, task.observe, task.sources, parallel)
    # The types never change, so skip the dispatcher, which would inspect every array at every step.
    return functools.partial(loop.compile(types_of(*arguments, STEP)), *arguments)


def _checked_launcher(task: Task, arguments: tuple[Any, ...], parallel: bool) -> Callable[[int], None]:
    """A user's task checks every index, since one past the end of a state is in its neighbour's."""
    functions, failed = (task.reset, task.step, task.observe), np.full(1, -1)
    code = UserCode(*functions, _advance_or_note, params=task.params)
    loop = checked_loop(*functions, task.sources, parallel, code.digest)
    with code.compiling(boundscheck=True):
        compiled = loop.compile(types_of(failed, *arguments, STEP))

    def launch(mode: int) -> None:
        compiled(failed, *arguments, mode)
        if (index := int(failed[0])) >= 0:
            failed[0] = -1
            cause = _cause_in_python(lambda: _advance(*functions, index, *arguments, mode))
            raise TrainingError(f"{task.name}, environment {index}: {cause}")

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


def types_of(*arguments: Any) -> tuple[Any, ...]:
    return tuple(map(numba.typeof, arguments))


@functools.cache
def cpu_loop(reset: Any, step: Any, observe: Any, sources: tuple[Path, ...], parallel: bool) -> Any:
    def loop(batch: Batch, obs: Leaves, final_obs: Leaves, params: Any, limit: int, mode: int) -> None:
        for index in numba.prange(len(batch.state)):
            _advance(reset, step, observe, index, batch, obs, final_obs, params, limit, mode)

    # Without numba's runtime, taking a row of an array costs no atomic reference counting.
    return cpu_kernel(named(loop, reset, step, observe), FOLDER, *sources, parallel=parallel, _nrt=False)


@functools.cache
def checked_loop(
    reset: Any, step: Any, observe: Any, sources: tuple[Path, ...], parallel: bool, digest: str
) -> Any:
    def loop(
        failed: Array, batch: Batch, obs: Leaves, final_obs: Leaves, params: Any, limit: int, mode: int
    ) -> None:
        for index in numba.prange(len(batch.state)):
            _advance_or_note(failed, reset, step, observe, index, batch, obs, final_obs, params, limit, mode)

    return cpu_kernel(named(loop, digest), FOLDER, *sources, parallel=parallel, version=digest, _nrt=False)


def named(kernel: Any, *identity: Any) -> Any:
    """numba names machine code after the function, so each task's kernel needs a name of its own."""
    kernel.__qualname__ = f"{kernel.__name__}_{hashlib.sha256(dumps(identity)).hexdigest()[:16]}"
    return kernel


@functools.cache
def cuda_kernel(reset: Any, step: Any, observe: Any) -> Callable[..., None]:
    cuda = import_cuda()

    def kernel(batch: Batch, obs: Leaves, final_obs: Leaves, params: Any, limit: int, mode: int) -> None:
        index = cuda.grid(1)
        if index < len(batch.state):
            _advance(reset, step, observe, index, batch, obs, final_obs, params, limit, mode)

    return kernel


def _cuda_launcher(task: Task, buffers: Buffers, limit: int) -> Callable[[int], None]:
    device, blocks = buffers[0].state.device, math.ceil(len(buffers[0].state) / _BLOCK_SIZE)
    with torch.cuda.device(device):
        arguments = (*views(buffers, device_array), task.params, limit)
        kernel = compile_for_cuda(cuda_kernel(task.reset, task.step, task.observe), task, (*arguments, STEP))
    return functools.partial(on_current_stream(kernel, device, blocks, _BLOCK_SIZE), *arguments)
