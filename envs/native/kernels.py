"""Turning a task's functions for one instance into a CPU loop or a CUDA kernel over the batch."""

import contextlib
import functools
import hashlib
import inspect
import math
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np
import torch
from numba.core.serialize import dumps
from numba.extending import overload, register_jitable
from torch import Tensor

from ...core.errors import missing_extra
from ...core.jit import cpu_kernel, kernel_threads
from .task import Array, Task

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


def launcher(task: Task, buffers: Buffers) -> Callable[[int], None]:
    """A function that runs one of STEP, RESET and OBSERVE in place on a batch of tensors."""
    limit = task.max_episode_steps or np.iinfo(np.int64).max
    build = _cuda_launcher if buffers[0].state.is_cuda else _cpu_launcher
    return build(task, buffers, limit)


def views(buffers: Buffers, view: Callable[[Tensor], Any]) -> Buffers:
    batch, obs, final_obs = buffers
    return Batch(*map(view, batch)), tuple(map(view, obs)), tuple(map(view, final_obs))


def _cpu_launcher(task: Task, buffers: Buffers, limit: int) -> Callable[[int], None]:
    parallel = len(buffers[0].state) >= PARALLEL_FROM and torch.get_num_threads() > 1 and kernel_threads() > 1
    loop = cpu_loop(task.reset, task.step, task.observe, task.sources, parallel)
    arguments = (*views(buffers, Tensor.numpy), task.params, limit)
    # The types never change, so skip the dispatcher, which would inspect every array at every step.
    compiled = loop.compile(tuple(map(numba.typeof, (*arguments, STEP))))
    return functools.partial(compiled, *arguments)


@functools.cache
def cpu_loop(reset: Any, step: Any, observe: Any, sources: tuple[Path, ...], parallel: bool) -> Any:
    def loop(batch: Batch, obs: Leaves, final_obs: Leaves, params: Any, limit: int, mode: int) -> None:
        for index in numba.prange(len(batch.state)):
            _advance(reset, step, observe, index, batch, obs, final_obs, params, limit, mode)

    # numba names cache files and machine code after the function, so each task's loop needs its own name.
    identity = hashlib.sha256(dumps((reset, step, observe, parallel))).hexdigest()[:16]
    loop.__qualname__ = f"loop_{identity}"
    files = sorted({Path(inspect.getfile(function)) for function in (reset, step, observe)})
    # Without numba's runtime, taking a row of an array costs no atomic reference counting.
    return cpu_kernel(loop, Path(__file__).parent, *files, *sources, parallel=parallel, _nrt=False)


def import_cuda() -> Any:
    if not hasattr(np, "row_stack"):  # numba-cuda reads this name, which NumPy 2.5 removed
        vars(np)["row_stack"] = np.vstack
    try:
        import numba_cuda  # type: ignore[import-untyped,import-not-found,unused-ignore]  # noqa: F401
        from numba import cuda
    except ImportError as error:
        raise missing_extra("Running native environments on a GPU", "cuda") from error
    return cuda


@contextlib.contextmanager
def quiet_launch() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Grid size")  # the batch size is the user's choice
        yield


@functools.cache
def cuda_kernel(reset: Any, step: Any, observe: Any) -> Any:
    cuda = import_cuda()

    def kernel(batch: Batch, obs: Leaves, final_obs: Leaves, params: Any, limit: int, mode: int) -> None:
        index = cuda.grid(1)
        if index < len(batch.state):
            _advance(reset, step, observe, index, batch, obs, final_obs, params, limit, mode)

    return cuda.jit(kernel)


def _cuda_launcher(task: Task, buffers: Buffers, limit: int) -> Callable[[int], None]:
    cuda = import_cuda()
    device = buffers[0].state.device
    blocks = math.ceil(len(buffers[0].state) / _BLOCK_SIZE)
    with torch.cuda.device(device):
        arrays = views(buffers, functools.partial(cuda.as_cuda_array, sync=False))
        arguments = (*arrays, task.params, limit)
        # Compiles now rather than during a graph capture, and spares each launch the type checks.
        kernel = cuda_kernel(task.reset, task.step, task.observe).specialize(*arguments, STEP)

    @functools.cache
    def on_stream(handle: int) -> Any:
        with quiet_launch():
            return kernel[blocks, _BLOCK_SIZE, cuda.external_stream(handle)]

    def launch(mode: int) -> None:
        # The stream is looked up at each launch, because graph capture switches it.
        with torch.cuda.device(device):
            on_stream(torch.cuda.current_stream().cuda_stream)(*arguments, mode)

    return launch
