"""The compiled loop that steps and resets simulations by calling MuJoCo's C functions.

Everything arrives as an address inside a `JOB` record. That keeps the call from Python cheap, and lets
numba cache the code, which it cannot do for a kernel that refers to a ctypes function.
"""

from typing import Any

import numpy as np
from numba import carray, types
from numba.core.types.function_type import CompileResultWAP
from numba.extending import register_jitable

from ...core.kernels.jit import cpu_kernel
from ...core.kernels.pointers import atomic_add, call, pointer
from ...core.kernels.program import Stage

_FUNCTIONS = (
    *("mj_step", "mj_forward", "mj_resetDataKeyframe", "mj_rnePostConstraint"),
    *("mj_getState", "mj_setState", "mj_setConst"),
)
_SIZES = ("num_envs", "nq", "nv", "nu", "nbody", "ngeom", "state_size", "row_size", "copy_count")
_SETTINGS = ("state_parts", "frame_skip", "needs_forces", "keyframe", "contact_stride")
_COLUMNS = ("touches_ground", "geom_touches_ground", "geom_in_contact", "episode_step")
_MODEL = ("model", "model_values", "model_size", "model_copies", "model_copy_count", "sets_constants")
_SHARED = ("queue", "states", "previous", "successor", "current", "actions", "starts", "faults")
_TABLES = ("geom_body", "body_weld", "fatal_warnings", "warning_count")
_OWN = ("data", "qpos", "qvel", "ctrl", "ncon", "contact_geoms", "contact_excluded", "warnings", "copies")
_ENTRIES = (*_FUNCTIONS, *_SIZES, *_SETTINGS, *_COLUMNS, *_MODEL, *_SHARED, *_TABLES, *_OWN)
JOB = np.dtype([(name, np.int64) for name in _ENTRIES])
"""What one thread needs. Each thread has its own MjData, and the addresses in `_OWN` point into it.

Where physics differs between environments, it has its own model too. A column that rows lack is -1.
"""

# The queue: the next position to take, how many environments wait, what to do, then their indices.
CURSOR, LENGTH, OPERATION, FIRST_INDEX = range(4)
STEP, RESET = range(2)
NO_FAULT, BAD_ACTION, DIVERGED, OUT_OF_MEMORY, INTERRUPTED = range(5)

_LARGEST_VALUE = 1e10  # MuJoCo's own threshold for a diverged simulation


@register_jitable
def _row(address: int, index: int, size: int) -> Any:
    return carray(pointer(address + 8 * index * size), size, np.float64)


@register_jitable
def _integers(address: int, size: int) -> Any:
    return carray(pointer(address), size, np.int32)


@register_jitable
def _copy(source: Any, target: Any) -> None:
    for index in range(len(target)):
        target[index] = source[index]


@register_jitable
def _cleared(row: Any, column: int, size: int) -> Any:
    part = row[column : column + size] if column >= 0 else row[:0]
    part[:] = 0.0
    return part


@register_jitable
def _all_below(values: Any, limit: float) -> bool:
    below = True
    for value in values:
        below &= abs(value) < limit
    return below


@register_jitable
def _take_fault(job: Any) -> int:
    """MuJoCo restarts a diverged simulation and carries on; only its warning counters tell."""
    fault = NO_FAULT
    counters = _integers(job.warnings, 2 * job.warning_count)
    meanings = _integers(job.fatal_warnings, job.warning_count)
    for warning in range(job.warning_count):
        if meanings[warning] != NO_FAULT and counters[2 * warning] > 0:
            counters[2 * warning] = 0
            fault = meanings[warning]
    positions, velocities = _row(job.qpos, 0, job.nq), _row(job.qvel, 0, job.nv)
    if not (_all_below(positions, _LARGEST_VALUE) and _all_below(velocities, _LARGEST_VALUE)):
        fault = DIVERGED
    return fault


@register_jitable
def _store(job: Any, env: int) -> None:
    """Save the thread's simulation as that of `env`."""
    call(job.mj_getState, (job.model, job.data, job.states + 8 * env * job.state_size, job.state_parts))
    row = _row(job.current, env, job.row_size)
    copies = carray(pointer(job.copies), (job.copy_count, 3), np.int64)
    for index in range(job.copy_count):
        address, column, size = copies[index, 0], copies[index, 1], copies[index, 2]
        _copy(_row(address, 0, size), row[column : column + size])

    touches_ground = _cleared(row, job.touches_ground, job.nbody)
    geom_touches_ground = _cleared(row, job.geom_touches_ground, job.ngeom)
    geom_in_contact = _cleared(row, job.geom_in_contact, job.ngeom)
    geom_body, body_weld = _integers(job.geom_body, job.ngeom), _integers(job.body_weld, job.nbody)
    for contact in range(_integers(job.ncon, 1)[0]):
        geoms = _integers(job.contact_geoms + contact * job.contact_stride, 2)
        excluded = _integers(job.contact_excluded + contact * job.contact_stride, 1)[0]
        if not excluded and geoms[0] >= 0 and geoms[1] >= 0:
            for side in range(2):
                if len(geom_in_contact):
                    geom_in_contact[geoms[side]] = 1.0
                if body_weld[geom_body[geoms[1 - side]]] == 0:
                    touches_ground[geom_body[geoms[side]]] = 1.0
                    if len(geom_touches_ground):
                        geom_touches_ground[geoms[side]] = 1.0


@register_jitable
def _exchange_model(job: Any, env: int, load: bool) -> None:
    """Give the thread's model the values that are `env`'s own, or take them from it."""
    values = _row(job.model_values, env, job.model_size)
    copies = carray(pointer(job.model_copies), (job.model_copy_count, 3), np.int64)
    for index in range(job.model_copy_count):
        address, column, size = copies[index, 0], copies[index, 1], copies[index, 2]
        if load:
            _copy(values[column : column + size], _row(address, 0, size))
        else:
            _copy(_row(address, 0, size), values[column : column + size])


@register_jitable
def _step(job: Any, env: int) -> int:
    action = _row(job.actions, env, job.nu)
    if not _all_below(action, np.inf):
        return BAD_ACTION
    _exchange_model(job, env, True)
    call(job.mj_setState, (job.model, job.data, job.states + 8 * env * job.state_size, job.state_parts))
    _copy(action, _row(job.ctrl, 0, job.nu))
    for _ in range(job.frame_skip):
        call(job.mj_step, (job.model, job.data))
    if job.needs_forces:
        call(job.mj_rnePostConstraint, (job.model, job.data))
    current = _row(job.current, env, job.row_size)
    _copy(current, _row(job.previous, env, job.row_size))
    _store(job, env)
    current[job.episode_step] += 1.0
    _copy(current, _row(job.successor, env, job.row_size))
    return _take_fault(job)


@register_jitable
def _reset(job: Any, env: int) -> int:
    start = _row(job.starts, env, job.nq + job.nv)
    _exchange_model(job, env, True)
    if job.sets_constants:
        call(
            job.mj_resetDataKeyframe, (job.model, job.data, -1)
        )  # or another episode's mocap poses would count
        call(job.mj_setConst, (job.model, job.data))
        _exchange_model(job, env, False)
    call(job.mj_resetDataKeyframe, (job.model, job.data, job.keyframe))
    _copy(start[: job.nq], _row(job.qpos, 0, job.nq))
    _copy(start[job.nq :], _row(job.qvel, 0, job.nv))
    call(job.mj_forward, (job.model, job.data))
    _row(job.current, env, job.row_size)[job.episode_step :] = 0.0
    _store(job, env)
    return _take_fault(job)


def _work(_model: int, _data: int, _index: int, job_address: int) -> None:
    """Take environments from the queue until it is empty, so that slow ones hold no other thread up.

    The signature is that of MuJoCo's `mjfBatchFunc`.
    """
    job = carray(pointer(job_address), 1, JOB)[0]
    queue = carray(pointer(job.queue), FIRST_INDEX + job.num_envs, np.int64)
    faults = carray(pointer(job.faults), job.num_envs, np.uint8)
    while True:
        position = atomic_add(job.queue + 8 * CURSOR, 1)
        if position >= queue[LENGTH]:
            return
        env = position if queue[OPERATION] == STEP else queue[FIRST_INDEX + position]
        faults[env] = INTERRUPTED  # stays if MuJoCo raises an error, which jumps out of this function
        faults[env] = _step(job, env) if queue[OPERATION] == STEP else _reset(job, env)


def _guarded_work(_start: int, _stop: int, work: int, apply: int, guard: int, job: int) -> None:
    if apply:
        call(apply, (guard, 0, 0, work, job, 0))
    else:
        call(work, (0, 0, 0, job))


_compiled_work = cpu_kernel(_work, no_cfunc_wrapper=False)
GUARDED_WORK = Stage(_guarded_work)


def work_address() -> int:
    """The worker's loop as a C function."""
    signature = types.void(types.int64, types.int64, types.int32, types.int64)
    return int(CompileResultWAP(_compiled_work.get_compile_result(signature)).__wrapper_address__())
