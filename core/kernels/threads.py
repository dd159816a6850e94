"""The threads that run CPU kernels, and how many there may be.

OpenMP's threads, which torch and numba use, spin while they wait, and every loop waits for all of them. Two
runs on one machine then take turns to spin. Here a waiting thread gives its core to whoever needs it, and
tasks go to whichever thread is running, so the caller does them all if no helper gets a core.
"""

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

import joblib
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import CFunction, borrowing, cpu_kernel, has_compiled
from .pointers import atomic_add, atomic_read, atomic_swap, call, integers

CALL_SIZE = 4
"""A call is a function, the address of its arguments, and the start and the end of its rows."""

_IDLE_TURNS = 3000  # about two milliseconds, after which a helper sleeps
_MOST_THREADS = 256
# The pool's memory, as offsets in bytes. Each counter has a cache line to itself.
_UNCLAIMED, _UNFINISHED, _IS_BUSY = 0, 64, 128
_TASKS, _TASK_COUNT, _HELPERS, _YIELD, _SLEEP, _WAKE = range(192, 240, 8)
_FIRST_HELPER, _HELPER_SIZE = 256, 64
_IS_ASLEEP, _LOCK, _INDEX = 0, 8, 16


class _Lent(threading.local):
    threads = 0
    """What torch had, while `torch_on_one_thread` holds."""


_lent = _Lent()


@functools.cache
def usable_cores() -> int:
    """What the process's affinity, its container's quota and its Slurm job all allow."""
    from_slurm = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or ""
    return max(1, min(joblib.cpu_count(), int(from_slurm) if from_slurm.isdigit() else _MOST_THREADS))


def kernel_threads() -> int:
    """As many as torch has, within `usable_cores`."""
    return min(_lent.threads or torch.get_num_threads(), usable_cores(), _MOST_THREADS)


@contextlib.contextmanager
def torch_threads(*, is_needed: bool) -> Iterator[None]:
    """Give torch all usable threads, or if they are not needed, one. Kernels keep theirs either way."""
    before, lent_before, threads = torch.get_num_threads(), _lent.threads, kernel_threads()
    wanted, _lent.threads = (threads, 0) if is_needed else (1, threads)
    if wanted != before:
        torch.set_num_threads(wanted)
    try:
        yield
    finally:
        _lent.threads = lent_before
        if wanted != before:
            torch.set_num_threads(before)


def run(phases: int, phase_count: int, most_tasks: int) -> None:
    """Run each phase's tasks side by side, and a phase only after the one before.

    `phases` is the address of a list of addresses that says where each phase's list of tasks starts, and at
    last where they end. A list of tasks does the same for calls.
    """
    threads = kernel_threads() if most_tasks > 1 else 1
    _run(_pool().hire(threads - 1) if threads > 1 else 0, phases, phase_count, threads - 1)


class _Pool:
    """Its memory is never freed, since the helpers never end. They run no Python, and need no GIL."""

    def __init__(self) -> None:
        self._helpers, self._hiring = 0, threading.Lock()
        self._address = _python("PyMem_RawCalloc", 1, _FIRST_HELPER + (_MOST_THREADS + 1) * _HELPER_SIZE)
        self._address += -self._address % 64
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        python = ctypes.pythonapi
        functions = {
            _YIELD: give_way,
            _SLEEP: python.PyThread_acquire_lock,
            _WAKE: python.PyThread_release_lock,
        }
        for offset, function in functions.items():
            _write(self._address + offset, ctypes.cast(function, ctypes.c_void_p).value or 0)

    def hire(self, helpers: int) -> int:
        """Have at least this many, and return the pool's address."""
        while self._helpers < helpers:
            with self._hiring:
                helper = self._address + _FIRST_HELPER + self._helpers * _HELPER_SIZE
                lock = _python("PyThread_allocate_lock")
                _python("PyThread_acquire_lock", lock, 1)
                _write(helper + _LOCK, lock)
                _write(helper + _INDEX, self._helpers)
                _python("PyThread_start_new_thread", _help.address, helper)
                self._helpers += 1
        return self._address


_pool = functools.cache(_Pool)


def _python(name: str, *arguments: int) -> int:
    """Call a function of Python's C interface, whose locks and threads are the same on every system."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_size_t, *[ctypes.c_size_t] * len(arguments))
    return int(prototype((name, ctypes.pythonapi))(*arguments))


def _write(address: int, value: int) -> None:
    ctypes.c_int64.from_address(address).value = value


def call_type(context: Any) -> Any:
    """The LLVM type of a call's function, which follows numba's own convention."""
    return context.call_conv.get_function_type(types.none, [types.int64] * (CALL_SIZE - 1))


@intrinsic
def _make_calls(_: Any, first: Any, end: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        step = ir.IntType(64)(8 * CALL_SIZE)
        with cgutils.for_range_slice(builder, *arguments, step) as (address, _):
            values = builder.load(builder.inttoptr(address, ir.ArrayType(step.type, CALL_SIZE).as_pointer()))
            function, *rest = cgutils.unpack_tuple(builder, values, CALL_SIZE)
            callee = builder.inttoptr(function, call_type(context).as_pointer())
            result, error = (
                cgutils.alloca_once(builder, kind.pointee) for kind in call_type(context).args[:2]
            )
            builder.call(callee, [result, error, *rest])

    return types.void(types.int64, types.int64), generate


@borrowing()
def _take_task(pool: int) -> bool:
    """The count of unclaimed tasks may fall below 0. Each phase sets it anew, after its list of tasks."""
    if atomic_read(pool + _UNCLAIMED) <= 0:
        return False
    left = atomic_add(pool + _UNCLAIMED, -1)
    if left <= 0:
        return False
    tasks, task = integers(integers(pool + _TASKS)[0]), integers(pool + _TASK_COUNT)[0] - left
    _make_calls(tasks[task], tasks[task + 1])
    atomic_add(pool + _UNFINISHED, -1)
    return True


def _run_source(pool: int, phases: int, phase_count: int, helpers: int) -> None:
    # While another Python thread has the pool, this one works alone.
    has_pool = pool != 0 and atomic_swap(pool + _IS_BUSY, 1) == 0
    for phase in range(phase_count):
        tasks = integers(phases)[phase]
        count = (integers(phases)[phase + 1] - tasks) // 8
        if count == 1 or not has_pool:
            _make_calls(integers(tasks)[0], integers(tasks)[count])
            continue
        integers(pool + _TASKS)[0], integers(pool + _TASK_COUNT)[0] = tasks, count
        atomic_swap(pool + _HELPERS, helpers)
        atomic_swap(pool + _UNFINISHED, count)
        atomic_swap(pool + _UNCLAIMED, count)
        for index in range(helpers if helpers < count else count - 1):
            helper = pool + _FIRST_HELPER + index * _HELPER_SIZE
            if atomic_read(helper + _IS_ASLEEP) and atomic_swap(helper + _IS_ASLEEP, 0):
                call(integers(pool + _WAKE)[0], (integers(helper + _LOCK)[0],))
        while atomic_read(pool + _UNFINISHED):
            if not _take_task(pool):
                call(integers(pool + _YIELD)[0], ())
    if has_pool:
        atomic_swap(pool + _IS_BUSY, 0)


def _help_source(helper: int) -> None:
    index = integers(helper + _INDEX)[0]
    pool = helper - _FIRST_HELPER - index * _HELPER_SIZE
    while True:
        turns = 0
        while turns < _IDLE_TURNS and index < atomic_read(pool + _HELPERS):
            if _take_task(pool):
                turns = 0
            else:
                turns += 1
                call(integers(pool + _YIELD)[0], ())
        atomic_swap(helper + _IS_ASLEEP, 1)
        call(integers(pool + _SLEEP)[0], (integers(helper + _LOCK)[0], 1))


_run = cpu_kernel(_run_source, _nrt=False)
_help = CFunction(_help_source)


def _after_fork() -> None:
    """No thread survives a fork. The pool starts new ones, but torch would wait for its own for ever."""
    _pool.cache_clear()
    if has_compiled():  # or the parent has not trained
        _lent.threads = 0
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
