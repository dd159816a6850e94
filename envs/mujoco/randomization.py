"""The parameters that scale a model's physics, and the entries of the model that each one scales."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from ...core.errors import ConfigError, did_you_mean
from ..parameters import Array, Bounds, Parameters, Schedule, ToBackend, bounds
from .task import MujocoTask

_KINDS = {
    "mass": ("body", ("body_mass", "body_inertia")),
    "friction": ("geom", ("geom_friction",)),
    "damping": ("joint", ("dof_damping", "dof_dampingpoly")),
    "armature": ("joint", ("dof_armature",)),
    "frictionloss": ("joint", ("dof_frictionloss",)),
    # With its bias, so that a servo becomes stiffer and still goes to the same place.
    "gain": ("actuator", ("actuator_gainprm", "actuator_biasprm")),
}
"""For each kind of parameter, the parts that have it and the model's arrays that it scales."""
_COUNTS = {"body": "nbody", "geom": "ngeom", "joint": "njnt", "actuator": "nactuator"}
_INERTIAL = ("body_mass", "dof_armature")
_DERIVED = (
    *("body_subtreemass", "body_invweight0", "dof_invweight0", "dof_M0", "tendon_invweight0"),
    *("flexedge_invweight0", "actuator_acc0", "cam_poscom0", "light_poscom0"),
)
"""What `mj_setConst` computes from the inertial arrays."""


@dataclass(frozen=True)
class Factor:
    """A parameter that multiplies one kind of quantity."""

    kind: str
    parts: list[int]
    is_shared: bool
    """Whether the parts share one draw."""
    description: str


class RandomPhysics:
    """Computes each environment's own copy of some of the model's arrays, from its parameters."""

    def __init__(
        self, model: Any, factors: Mapping[str, Factor], parameters: Parameters, to_backend: ToBackend
    ) -> None:
        self._scalings: dict[str, list[tuple[Array, Array]]] = {}
        """For each array, pairs of its rows and the columns of the parameters that multiply them."""
        for name, factor in factors.items():
            first = parameters.columns[name].start
            for array, rows, draws in _entries(model, factor):
                self._scalings.setdefault(array, []).append((to_backend(rows), to_backend(first + draws)))
        self._originals = {
            name: to_backend(getattr(model, name).reshape(1, len(getattr(model, name)), -1).copy())
            for name in self._scalings
        }
        self.scaled = tuple(self._scalings)
        self.derived = _DERIVED if any(name in self.scaled for name in _INERTIAL) else ()

    def arrays(self, values: Array, xp: Any) -> dict[str, Array]:
        """The `scaled` arrays, each flat behind a batch axis. `values` has a row of parameters for each."""
        arrays = {}
        for name, original in self._originals.items():
            array = xp.tile(original, (len(values), 1, 1))
            for rows, columns in self._scalings[name]:
                array[:, rows] *= values[:, columns, None]
            arrays[name] = array.reshape(len(values), -1)
        return arrays


def task_parameters(
    task: MujocoTask, model: Any, num_envs: int, to_backend: ToBackend
) -> tuple[Parameters, dict[str, Factor]]:
    """All of a task's parameters, and those of them that are factors on the model."""
    possible = dict(_possible_factors(model)) if task.parameters or task.curriculum else {}
    final = {name: bounds(f"parameters.{name}", value) for name, value in task.parameters.items()}
    schedules = {name: Schedule.parse(f"curriculum.{name}", each) for name, each in task.curriculum.items()}
    known = [*task.declared_parameters(), *possible]
    for name in (*final, *schedules):
        if name not in known:
            listed = ", ".join(dict.fromkeys([*task.declared_parameters(), *_KINDS]))
            hint = (
                did_you_mean(name, known) or f" It has {listed}, and those of single parts, like BODY_mass."
            )
            raise ConfigError(f"{task.title} has no parameter named {name}.{hint}")
        if name not in final:
            raise ConfigError(f"curriculum.{name} needs the value to end at. Set parameters.{name}.")
    factors = {name: possible[name] for name in final if name in possible}
    for name, factor in factors.items():
        ranges = [final[name], *([schedules[name].start] if name in schedules else [])]
        _check_factor(f"{task.title}'s parameter {name}", factor, ranges, model)
    sizes = {name: len(factor.parts) for name, factor in factors.items() if not factor.is_shared}
    return Parameters(final, schedules, sizes, num_envs, to_backend), factors


def _possible_factors(model: Any) -> Iterator[tuple[str, Factor]]:
    for kind, (part, _) in _KINDS.items():
        parts = list(range(part == "body", getattr(model, _COUNTS[part])))  # the world has no mass
        for index in parts:
            if name := getattr(model, part)(index).name:
                text = f"Factor on the {kind} of the {part} {name}"
                yield re.sub(r"\W", "_", f"{name}_{kind}"), Factor(kind, [index], True, text)
        yield kind, Factor(kind, parts, True, f"Factor on the {kind} of every {part}")
        yield f"each_{kind}", Factor(kind, parts, False, f"Factors on the {kind}, one for each {part}")


def _entries(model: Any, factor: Factor) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each array that a factor scales, the rows of it, and which of the factor's draws each row takes."""
    part, arrays = _KINDS[factor.kind]
    owners = dict.fromkeys(
        arrays, model.dof_jntid if part == "joint" else np.arange(getattr(model, _COUNTS[part]))
    )
    if factor.kind == "friction" and model.npair:
        # An explicit pair ignores the friction of its geoms, so it follows one of them.
        owners["pair_friction"] = np.where(
            np.isin(model.pair_geom2, factor.parts), model.pair_geom2, model.pair_geom1
        )
    for array, owner in owners.items():
        rows = np.flatnonzero(np.isin(owner, factor.parts))
        if getattr(model, array)[rows].any():
            yield array, rows, np.searchsorted(factor.parts, owner[rows]) * (not factor.is_shared)


def _check_factor(subject: str, factor: Factor, ranges: list[Bounds], model: Any) -> None:
    lowest = min(low for low, _ in ranges)
    if lowest < 0 or (lowest == 0 and factor.kind == "mass"):
        least = "above" if factor.kind == "mass" else "at least"
        raise ConfigError(
            f"{subject} multiplies the model's own value, so it must be {least} 0; got {lowest:g}."
        )
    if not any(_entries(model, factor)):
        raise ConfigError(
            f"{subject} would change nothing: it multiplies a {factor.kind} that is 0 in the model."
        )
    if factor.kind == "gain":
        linear_gains = [int(mujoco.mjtGain.mjGAIN_FIXED), int(mujoco.mjtGain.mjGAIN_AFFINE)]
        linear_biases = [int(mujoco.mjtBias.mjBIAS_NONE), int(mujoco.mjtBias.mjBIAS_AFFINE)]
        is_linear = np.isin(model.actuator_gaintype, linear_gains) & np.isin(
            model.actuator_biastype, linear_biases
        )
        if not is_linear[factor.parts].all():
            raise ConfigError(f"{subject} can scale motors and servos, but not muscles or other actuators.")
