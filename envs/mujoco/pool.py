"""Many simulations of one model on several threads.

A simulation is a row of MuJoCo's integration state. Each thread loads rows into one MjData of its own,
which stays in that core's cache, so memory grows by kilobytes and not by megabytes per environment. With
randomised physics, it loads the few arrays that differ into a model of its own in the same way.
"""

import copy
import ctypes
import weakref
from typing import Any

import mujoco
import numpy as np

from ...core.errors import ConfigError, TrainingError
from ...core.kernels.program import Program
from ...core.kernels.threads import kernel_threads
from . import kernel
from .faults import BAD_ACTION_MESSAGE, DIVERGED_MESSAGE
from .library import function_address, shared_library
from .randomization import RandomPhysics
from .state import GEOM_CONTACTS, StateLayout

_STATE_PARTS = mujoco.mjtState.mjSTATE_INTEGRATION
_FATAL_WARNINGS = {
    "mjWARN_BADQPOS": kernel.DIVERGED,
    "mjWARN_BADQVEL": kernel.DIVERGED,
    "mjWARN_BADQACC": kernel.DIVERGED,
    "mjWARN_BADCTRL": kernel.BAD_ACTION,
    "mjWARN_CONTACTFULL": kernel.OUT_OF_MEMORY,
    "mjWARN_CNSTRFULL": kernel.OUT_OF_MEMORY,
}
_MESSAGES = {
    kernel.BAD_ACTION: BAD_ACTION_MESSAGE,
    kernel.DIVERGED: DIVERGED_MESSAGE,
    kernel.OUT_OF_MEMORY: 'MuJoCo ran out of memory for contacts. Raise <size memory="..."/> in the model.',
}


class SimulationPool:
    """`step` moves `current` to `previous` and writes both `successor` and `current`; `reset`, `current`."""

    def __init__(
        self,
        name: str,
        model: Any,
        layout: StateLayout,
        num_envs: int,
        frame_skip: int,
        keyframe: int,
        physics: RandomPhysics,
    ) -> None:
        for flag in ("mjENBL_SLEEP", "mjENBL_IPC"):
            if model.opt.enableflags & int(getattr(mujoco.mjtEnableBit, flag, 0)):
                feature = flag.removeprefix("mjENBL_").lower()
                raise ConfigError(f"{name} enables {feature}, whose state cannot be saved. Remove that flag.")
        if model.flex_ipc.any():
            raise ConfigError(f'{name} has a flex with ipc="true", whose state cannot be saved. Remove that.')
        self._name, self._model, self._layout, self._num_envs = name, model, layout, num_envs
        self.states = np.zeros((num_envs, mujoco.mj_stateSize(model, _STATE_PARTS)))
        self.previous, self.successor, self.current = np.zeros((3, num_envs, layout.width))
        self.actions = np.zeros((num_envs, model.nu))
        self.starts = np.zeros((num_envs, model.nq + model.nv))
        self.applied = {
            "qfrc_applied": self._state_part(mujoco.mjtState.mjSTATE_QFRC_APPLIED),
            "xfrc_applied": self._state_part(mujoco.mjtState.mjSTATE_XFRC_APPLIED),
        }
        self._model_arrays = (*physics.scaled, *physics.derived)
        self.model_values = np.zeros(
            (num_envs, sum(getattr(model, each).size for each in self._model_arrays))
        )
        """Each simulation's scaled arrays, which the caller sets before a reset, then the derived ones."""
        self._queue = np.zeros(kernel.FIRST_INDEX + num_envs, np.int64)
        self._faults = np.zeros(num_envs, np.uint8)
        self._fatal_warnings = np.zeros(int(mujoco.mjtWarning.mjNWARNING), np.int32)
        for warning, fault in _FATAL_WARNINGS.items():
            self._fatal_warnings[int(getattr(mujoco.mjtWarning, warning))] = fault

        self._shared = {
            **{name: function_address(name) for name in kernel.JOB.names or () if name.startswith("mj_")},
            **{size: getattr(model, size) for size in ("nq", "nv", "nu", "nbody", "ngeom")},
            **dict.fromkeys(GEOM_CONTACTS, -1),
            **{name: part.start for name, part in layout.columns.items() if name not in layout.copied},
            "model_values": self.model_values.ctypes.data,
            "model_size": self.model_values.shape[1],
            "sets_constants": bool(physics.derived),
            "keyframe": keyframe,
            "num_envs": num_envs,
            "frame_skip": frame_skip,
            "needs_forces": layout.needs_forces,
            "state_parts": int(_STATE_PARTS),
            "state_size": self.states.shape[1],
            "row_size": layout.width,
            "states": self.states.ctypes.data,
            "previous": self.previous.ctypes.data,
            "successor": self.successor.ctypes.data,
            "current": self.current.ctypes.data,
            "actions": self.actions.ctypes.data,
            "starts": self.starts.ctypes.data,
            "queue": self._queue.ctypes.data,
            "faults": self._faults.ctypes.data,
            "geom_body": model.geom_bodyid.ctypes.data,
            "body_weld": model.body_weldid.ctypes.data,
            "fatal_warnings": self._fatal_warnings.ctypes.data,
            "warning_count": len(self._fatal_warnings),
        }
        self._work, self._apply = kernel.work_address(), function_address("mjb_apply")
        self._workers: list[_Worker] = []
        self._programs: dict[int, Program] = {}
        self._hire(1)

    def step(self) -> None:
        """Apply `actions`."""
        self._run(kernel.STEP, self._num_envs)

    def reset(self, indices: np.ndarray) -> None:
        """Put these simulations in their row of `starts`: positions, then velocities."""
        self._queue[kernel.FIRST_INDEX : kernel.FIRST_INDEX + len(indices)] = indices
        self._run(kernel.RESET, len(indices))

    def __getstate__(self) -> None:
        # The kernel holds raw addresses, so a copy would go on writing to the original.
        raise TypeError(f"{self._name} cannot be copied. Make another, and use load_state_dict.")

    def _state_part(self, part: Any) -> np.ndarray:
        start = mujoco.mj_stateSize(self._model, int(_STATE_PARTS) & (int(part) - 1))
        return self.states[:, start : start + mujoco.mj_stateSize(self._model, part)]

    def _run(self, operation: int, length: int) -> None:
        queue = self._queue
        queue[kernel.CURSOR], queue[kernel.LENGTH], queue[kernel.OPERATION] = 0, length, operation
        # A reset costs a small part of a step, so a few of them are not worth waking threads for.
        useful_threads = length if operation == kernel.STEP else length // 4
        threads = min(kernel_threads(), useful_threads) if useful_threads > 1 else 1
        if threads not in self._programs:
            self._hire(threads)
        self._programs[threads]()
        if np.count_nonzero(self._faults):
            self._raise_fault()

    def _hire(self, count: int) -> None:
        while len(self._workers) < count:
            self._workers.append(_Worker(self._model, self._model_arrays, self._layout, self._shared))
        jobs = [
            (self._work, self._apply, worker.guard, worker.job_address) for worker in self._workers[:count]
        ]
        self._programs[count] = Program([[(kernel.GUARDED_WORK.bind(*job), 0, 0)] for job in jobs])

    def _raise_fault(self) -> None:
        env = int(self._faults.nonzero()[0][0])
        errors = (f"MuJoCo failed: {error}" for worker in self._workers if (error := worker.error()))
        message = _MESSAGES.get(int(self._faults[env])) or next(errors, "MuJoCo failed.")
        self._faults[:] = kernel.NO_FAULT
        self._workers.clear()  # an error leaves an MjData half-way through a computation
        self._programs.clear()
        self._hire(1)
        raise TrainingError(f"{self._name}, environment {env}: {message}")


class _Worker:
    """One thread's MjData, and the record that tells the kernel where everything is."""

    def __init__(
        self, model: Any, own_arrays: tuple[str, ...], layout: StateLayout, shared: dict[str, int]
    ) -> None:
        self._model = model = copy.copy(model) if own_arrays else model
        arrays = [getattr(model, name) for name in own_arrays]
        ends = np.cumsum([array.size for array in arrays])
        self._model_copies = _copy_table(
            [(each, end - each.size) for each, end in zip(arrays, ends, strict=True)]
        )
        self._data = data = mujoco.MjData(model)
        self._copies = _copy_table(
            [(getattr(data, name), layout.columns[name].start) for name in layout.copied]
        )
        values = {
            **shared,
            **_locate_contacts(model, data),
            **{name: getattr(data, name).ctypes.data for name in ("qpos", "qvel", "ctrl")},
            "model": model._address,
            "model_copies": self._model_copies.ctypes.data,
            "model_copy_count": len(self._model_copies),
            "data": data._address,
            "warnings": data.warning.number.ctypes.data,
            "copies": self._copies.ctypes.data,
            "copy_count": len(self._copies),
        }
        self._job = np.array([tuple(values[name] for name in kernel.JOB.names or ())], kernel.JOB)
        self.job_address = self._job.ctypes.data
        self.guard = self._make_guard() if function_address("mjb_apply") else 0

    def _make_guard(self) -> int:
        """An error inside MuJoCo ends the process, except under `mjb_apply`, which catches it.

        So the kernel runs as the callback of a batch that holds one empty simulation and no threads.
        """
        library = shared_library()
        empty = mujoco.MjModel.from_xml_string('<mujoco><size memory="64K"/></mujoco>')
        config = (ctypes.c_int * 16)()
        library.mjb_defaultConfig(config)
        config[0] = 1  # nthread
        library.mjb_makeBatch.restype = ctypes.c_void_p
        guard: int = library.mjb_makeBatch(ctypes.c_void_p(empty._address), 1, config, None, 0)
        if not guard:
            raise MemoryError("MuJoCo could not allocate a batch.")
        weakref.finalize(self, library.mjb_deleteBatch, ctypes.c_void_p(guard)).atexit = False
        return guard

    def error(self) -> str:
        if not self.guard:
            return ""
        read = shared_library().mjb_error
        read.restype = ctypes.c_char_p
        return " ".join(read(ctypes.c_void_p(self.guard), 0).decode(errors="replace").split())


def _copy_table(arrays_and_columns: list[tuple[np.ndarray, int]]) -> np.ndarray:
    return np.array(
        [(array.ctypes.data, column, array.size) for array, column in arrays_and_columns], np.int64
    )


def _locate_contacts(model: Any, data: Any) -> dict[str, int]:
    """Addresses that the bindings do not publish. They are found by trial, to suit any MuJoCo version."""
    for _ in range(2):
        mujoco.mj_addContact(model, data, mujoco.MjContact())
    if data.ncon != 2:
        raise ConfigError(_MESSAGES[kernel.OUT_OF_MEMORY])
    found = {
        "contact_geoms": data.contact.geom.ctypes.data,
        "contact_excluded": data.contact.exclude.ctypes.data,
        "contact_stride": data.contact.geom.strides[0],
    }
    # The count lies between the warning counters and the end of the structure's header.
    start = data.warning.number.ctypes.data
    header = np.ctypeslib.as_array((ctypes.c_int32 * 256).from_address(start))
    before = header.copy()
    data.ncon = 1
    (position,) = np.flatnonzero(header != before)
    mujoco.mj_resetData(model, data)
    return found | {"ncon": start + 4 * int(position)}
