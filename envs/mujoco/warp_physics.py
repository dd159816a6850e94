"""MuJoCo Warp's simulations, seen as torch tensors that share their memory."""

import contextlib
import copy
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import mujoco
import mujoco_warp as mjw
import numpy as np
import torch
import warp as wp
from torch import Tensor

from ...core.errors import ConfigError
from .randomization import RandomPhysics
from .state import FORCE_ARRAYS, StateLayout
from .task import MujocoTask

_DIVERGED = int(mjw.OverflowType.BADQACC)
_QUATERNIONS = {"xmat": "xquat", "site_xmat": "site_xquat"}
"""What Warp keeps in place of MuJoCo's rotation matrices."""
_ONLY_SLIDES = 2  # a value of the model's body_simple
_HARMLESS = int(mjw.OverflowType.ITERATIONS | mjw.OverflowType.LS_ITERATIONS)
_OUT_OF_ROOM = int(mjw.OverflowType.ALL) & ~(_DIVERGED | _HARMLESS)


class WarpPhysics:
    """Steps and resets worlds with fixed shapes and no reads by the host, so a CUDA graph can hold it."""

    def __init__(
        self,
        task: MujocoTask,
        model: Any,
        layout: StateLayout,
        num_envs: int,
        device: torch.device,
        keyframe: int,
        physics: RandomPhysics,
    ) -> None:
        if wp.config.log_level == wp.LOG_INFO:  # the default, which reports every module that it loads
            wp.config.log_level = wp.LOG_WARNING
        wp.init()
        self._device = wp.device_from_torch(device)
        self._layout, self._frame_skip = layout, task.frame_skip
        # Warp has no PGS, which Humanoid asks for. All of MuJoCo's solvers converge to the same forces.
        model = copy.copy(model)
        model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
        own_arrays = [name for name in (*physics.scaled, *physics.derived) if _can_differ_by_world(name)]
        with wp.ScopedDevice(self._device):
            try:
                self._model = mjw.put_model(model, batch_sizes=dict.fromkeys(own_arrays, num_envs))
            except (NotImplementedError, ValueError) as error:
                raise ConfigError(
                    f"MuJoCo Warp cannot run {task.title}: {error} Use backend=mujoco."
                ) from None
            self._data = mjw.make_data(
                model,
                nworld=num_envs,
                nconmax=task.max_contacts or max(48, 3 * model.ngeom),
                # Enough for every geom to lie on the ground at two points, with every joint at a limit.
                njmax=task.max_constraints or max(64, 8 * model.ngeom + model.nv),
            )
            self._mask = wp.zeros(num_envs, dtype=wp.bool)
            state_size = mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_INTEGRATION)
            self._saved = wp.zeros((num_envs, state_size), dtype=wp.float32)
        self._model.opt.warn_overflow = 0  # `faults` reports them
        # To add a conditional node, Warp would suspend torch's capture behind its back. Newton's loop runs
        # inside one kernel on robot-sized models, so it needs no such node.
        self._model.opt.graph_conditional = False
        wp.synchronize_device(self._device)
        self.capturable = self._device.is_cuda and wp.is_mempool_enabled(self._device)
        self._captures: list[Any] = []

        data = self._data
        names = [name for name in layout.copied if np.prod(layout.shapes[name])]
        self._arrays = {name: wp.to_torch(getattr(data, _QUATERNIONS.get(name, name))) for name in names}
        self._applied = {
            name: wp.to_torch(getattr(data, name)).flatten(1) for name in ("qfrc_applied", "xfrc_applied")
        }
        self._scaled = {name: wp.to_torch(getattr(self._model, name)).flatten(1) for name in physics.scaled}
        self._sets_constants = bool(physics.derived)
        self._inertial = {
            name: wp.to_torch(getattr(self._model, name))
            for name in ("body_mass", "body_invweight0", "dof_invweight0")
        }
        dofs = np.flatnonzero(model.body_simple[model.dof_bodyid] == _ONLY_SLIDES)
        self._slides = torch.tensor(np.stack([dofs, model.dof_bodyid[dofs]]), device=device)
        self._keyframe = [
            (
                wp.to_torch(getattr(data, name)).flatten(1),
                torch.tensor(values[keyframe], dtype=torch.float32, device=device),
            )
            for name, values in _keyframe_arrays(model).items()
            if keyframe >= 0 and values.size
        ]
        self._contacts = {
            name: wp.to_torch(getattr(data.contact, name))
            for name in ("geom", "worldid", "dist", "includemargin", "type")
        }
        self._contact_count, self._overflow = wp.to_torch(data.nacon), wp.to_torch(data.overflow)
        self._mask_tensor, self.saved = wp.to_torch(self._mask), wp.to_torch(self._saved)
        self._contact_slots = torch.arange(data.naconmax, device=device)
        self._geom_body = torch.tensor(model.geom_bodyid, dtype=torch.int64, device=device)
        self._geom_is_fixed = torch.tensor(model.body_weldid[model.geom_bodyid] == 0, device=device)

    def apply(self, forces: Iterable[tuple[str, slice, Tensor]]) -> None:
        """Replace the external forces."""
        for applied in self._applied.values():
            applied.zero_()
        for array, columns, values in forces:
            self._applied[array][:, columns] = values

    def set_models(self, arrays: Mapping[str, Tensor]) -> None:
        """Give each world its own arrays of the model, and the constants that follow from them."""
        for name, values in arrays.items():
            self._scaled[name].copy_(values)
        if self._sets_constants:
            groups = mjw.SetConstGroup.FIXED | mjw.SetConstGroup.KIN0 | mjw.SetConstGroup.INERT0
            with self._launching():
                mjw.set_const(self._model, self._data, groups, restore=False)
            # MuJoCo gives a body that only slides its inverse mass. Warp's formula gives other contacts.
            dofs, bodies = self._slides
            inverse_mass = 1 / self._inertial["body_mass"][:, bodies]
            self._inertial["body_invweight0"][:, bodies, 0] = inverse_mass
            self._inertial["dof_invweight0"][:, dofs] = inverse_mass

    def step(self, actions: Tensor) -> Tensor:
        """Advance every world, and return the physics' columns of the layout."""
        self._arrays["ctrl"].copy_(actions)
        with self._launching():
            for _ in range(self._frame_skip):
                mjw.step(self._model, self._data)
            if self._layout.needs_forces:
                mjw.rne_postconstraint(self._model, self._data)
        return self._rows()

    def reset(self, mask: Tensor, qpos: Tensor, qvel: Tensor) -> Tensor:
        """Restart the masked worlds. Only their rows of the result are meaningful."""
        self._mask_tensor.copy_(mask)
        with self._launching():
            mjw.reset_data(self._model, self._data, self._mask)
        for array, start in ((self._arrays["qpos"], qpos), (self._arrays["qvel"], qvel), *self._keyframe):
            array.copy_(torch.where(mask[:, None], start, array))
        for name in self._arrays.keys() & FORCE_ARRAYS:
            self._arrays[name].zero_()  # as after mj_resetData; the next step computes them anew
        # This runs on every world, but it leaves alone all that a step starts from.
        with self._launching():
            mjw.forward(self._model, self._data)
        return self._rows()

    def faults(self) -> tuple[Tensor, Tensor]:
        """Which worlds have diverged, and which have run out of room for contacts, since their reset."""
        motion = torch.cat([self._arrays["qpos"], self._arrays["qvel"]], dim=1)
        diverged = ((self._overflow & _DIVERGED) != 0) | ~(motion.abs() < mujoco.mjMAXVAL).all(1)
        return diverged, (self._overflow & _OUT_OF_ROOM) != 0

    def save(self) -> None:
        """Write the integration state to `saved`."""
        with self._launching():
            mjw.get_state(self._model, self._data, self._saved, int(mjw.State.INTEGRATION))

    def load(self) -> None:
        self._overflow.zero_()
        with self._launching():
            mjw.set_state(self._model, self._data, self._saved, int(mjw.State.INTEGRATION))

    def meet_stream(self) -> Any:
        """Torch's current stream as Warp's. Call this on a stream before capturing it."""
        return _wrap_stream(torch.cuda.current_stream(self._mask_tensor.device))

    @contextlib.contextmanager
    def _launching(self) -> Iterator[None]:
        """Put Warp's kernels in order with torch's."""
        if not self._device.is_cuda:
            with wp.ScopedDevice(self._device):
                yield
        elif torch.cuda.is_current_stream_capturing():
            # Warp must know of torch's capture to give its scratch arrays to the graph. A capture may not
            # wait for a stream outside it.
            stream = self.meet_stream()
            with (
                wp.ScopedStream(stream, sync_enter=False, sync_exit=False),
                wp.ScopedCapture(stream=stream, force_module_load=False, external=True) as capture,
            ):
                yield
            self._captures.append(capture.graph)  # keeps the recorded kernels loaded
        else:
            # Warp frees scratch arrays in order with its own stream, which torch's streams do not wait for.
            theirs, own = self.meet_stream(), wp.get_stream(self._device)
            own.wait_stream(theirs)
            with wp.ScopedDevice(self._device):
                yield
            theirs.wait_stream(own)

    def _rows(self) -> Tensor:
        arrays = self._arrays | self._contact_arrays()
        arrays |= {name: _rotation_matrices(arrays[name]) for name in _QUATERNIONS.keys() & arrays.keys()}
        return torch.cat([arrays[name].flatten(1) for name in self._layout.shapes if name in arrays], 1)

    def _contact_arrays(self) -> dict[str, Tensor]:
        # All worlds share one list of contacts, whose entries past the count are stale.
        contacts, worlds = self._contacts, len(self.saved)
        active = (
            (self._contact_slots < self._contact_count)
            & (contacts["dist"] < contacts["includemargin"])
            & ((contacts["type"] & 1) != 0)  # the others serve only sensors
            & (contacts["geom"] >= 0).all(1)
        )
        geoms = torch.where(active[:, None], contacts["geom"], 0).long()
        world = torch.where(active, contacts["worldid"], 0).long()
        grounded = active[:, None] & self._geom_is_fixed[geoms].flip(1)
        sides = {
            "touches_ground": (self._geom_body[geoms], grounded),
            "geom_touches_ground": (geoms, grounded),
            "geom_in_contact": (geoms, active[:, None].expand_as(geoms)),
        }
        arrays = {}
        for name in sides.keys() & self._layout.shapes.keys():
            (parts, touching), (size,) = sides[name], self._layout.shapes[name]
            counts = self.saved.new_zeros(worlds * size)
            counts.scatter_add_(0, (world[:, None] * size + parts).flatten(), touching.flatten().float())
            arrays[name] = counts.clamp_(max=1).view(worlds, size)
        return arrays


def _rotation_matrices(quaternions: Tensor) -> Tensor:
    """Each matrix as 9 numbers, row by row."""
    w, x, y, z = quaternions.unbind(-1)
    rows = (
        (1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        (2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        (2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    )
    return torch.stack([entry for row in rows for entry in row], -1)


def _can_differ_by_world(array: str) -> bool:
    """Warp lacks some of the model's arrays, and shares others between the worlds."""
    declared = mjw.Model.__dataclass_fields__.get(array)
    return declared is not None and declared.type.shape[0] == "*"


def _keyframe_arrays(model: Any) -> dict[str, np.ndarray]:
    """What keyframes set, besides positions and velocities."""
    return {
        "act": model.key_act,
        "ctrl": model.key_ctrl,
        "mocap_pos": model.key_mpos,
        "mocap_quat": model.key_mquat,
    }


@functools.cache
def _wrap_stream(stream: torch.cuda.Stream) -> Any:
    """Kept for good: when any wrapper of a stream is dropped, Warp forgets the stream."""
    return wp.stream_from_torch(stream)
