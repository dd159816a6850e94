"""What a task sees of the simulation: batched arrays, in NumPy on CPU threads and in torch under Warp."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch

from ...core.errors import ConfigError, did_you_mean

Array: TypeAlias = Any

STANDARD_ARRAYS = ("qpos", "qvel", "act", "ctrl", "xpos", "xquat", "sensordata")
FORCE_ARRAYS = ("cacc", "cfrc_ext", "cfrc_int")
"""MuJoCo computes these only on request."""
OPTIONAL_ARRAYS = (
    *("xipos", "xmat", "site_xpos", "site_xmat", "geom_xpos", "subtree_com", "cinert", "cvel"),
    *("qfrc_actuator", "actuator_force", "ten_length", "ten_velocity", *FORCE_ARRAYS),
)
GEOM_CONTACTS = ("geom_touches_ground", "geom_in_contact")


class UnknownName(ConfigError, AttributeError):
    """A task read something that the state does not have."""


class BeyondHistory(ConfigError):
    """A task read a state from before the oldest one that is kept."""


@dataclass(frozen=True)
class Quantity:
    """A named field: what it means and how to compute it."""

    description: str
    compute: Callable[["State"], Array]
    arrays: tuple[str, ...] = ()
    """The optional arrays that it reads."""


class StateLayout:
    """Where each array lies in the row of numbers that is kept for one environment.

    The physics fills the first `physics_width` columns, and `reserve` hands out those after them.
    """

    def __init__(self, data: Any, task_arrays: Iterable[str], field_arrays: Iterable[str] = ()) -> None:
        known = (*STANDARD_ARRAYS, *OPTIONAL_ARRAYS, *GEOM_CONTACTS)
        for name in task_arrays:
            if name not in known:
                optional = ", ".join(OPTIONAL_ARRAYS + GEOM_CONTACTS)
                raise ConfigError(f"A task's arrays can hold {optional}; got {name!r}.")
        # Stored rows have this order, and those of the first release end with `touches_ground`.
        names = dict.fromkeys(
            (*STANDARD_ARRAYS, *task_arrays, "touches_ground", *field_arrays, "episode_step")
        )
        computed = {"touches_ground": (len(data.xpos),), "episode_step": ()}
        computed |= dict.fromkeys(GEOM_CONTACTS, (len(data.geom_xpos),))
        self.copied = tuple(name for name in names if name not in computed)
        """The arrays that come straight from MuJoCo's data."""
        self.needs_forces = any(name in FORCE_ARRAYS for name in self.copied)
        self.shapes: dict[str, tuple[int, ...]] = {
            name: computed[name] if name in computed else getattr(data, name).shape for name in names
        }
        self.width = 0
        self.columns = {name: self.reserve(math.prod(shape)) for name, shape in self.shapes.items()}
        self.physics_width = self.columns["episode_step"].start
        del self.shapes["episode_step"]  # tasks read `time`

    def reserve(self, size: int) -> slice:
        self.width += size
        return slice(self.width - size, self.width)

    def views(self, rows: Array) -> dict[str, Array]:
        return {
            name: rows[:, self.columns[name]].reshape(len(rows), *shape)
            for name, shape in self.shapes.items()
        }


class State:
    """A batch of simulations. Every MuJoCo array and every named field is an attribute: do not modify them.

    Arrays have MuJoCo's names and shapes behind a batch axis. `action` is the last action and `ctrl` the
    controls that came of it. `time` is the seconds since the episode began, and `touches_ground[:, body]` is
    1 where that body is in contact with something fixed to the world.
    """

    xp: Any
    """The array module: `numpy` or `torch`."""
    dt: float
    """The length of a step, in seconds."""
    previous: "State"
    """The state one step earlier. At the start of an episode it equals this one. It has a `previous` too."""

    def __init__(
        self,
        rows: Array,
        layout: StateLayout,
        quantities: Mapping[str, Quantity],
        dt: float,
        previous: "State | None" = None,
        constants: dict[Any, Array] | None = None,
    ) -> None:
        self._lasting: dict[str, Any] = {
            **layout.views(rows),
            "rows": rows,
            "xp": np if isinstance(rows, np.ndarray) else torch,
            "dt": dt,
            "_quantities": quantities,
            "_constants": {} if constants is None else constants,
        }
        if previous is not None:
            self._lasting["previous"] = previous
        self._lasting["_lasting"] = self._lasting
        self.forget_fields()

    def __getattr__(self, name: str) -> Array:
        quantity = self.__dict__.get("_quantities", {}).get(name)
        if quantity is not None:
            value = self.__dict__[name] = quantity.compute(self)
            return value
        if name == "previous":
            raise BeyondHistory(
                "This reads further back than the task did on its trial run, and no earlier state is kept. "
                "Read earlier states on every call, and choose between values with `xp.where`."
            )
        if name in OPTIONAL_ARRAYS + GEOM_CONTACTS:
            raise UnknownName(f"To read {name}, add it to the task's `arrays`.")
        known = [*self.__dict__, *self.__dict__.get("_quantities", ())]
        raise UnknownName(f"The state has no array or field named {name!r}.{did_you_mean(name, known)}")

    def constant(self, values: Any) -> Array:
        """Numbers or indices that never change, as an array that can be combined with this state's."""
        array = np.asarray(values)
        if self.xp is np:
            return array
        # A CUDA graph cannot hold an upload, so each constant is uploaded once, when the task is checked.
        key = (array.dtype.str, array.shape, array.tobytes())
        if key not in self._constants:
            dtype = self.rows.dtype if array.dtype.kind == "f" else None
            self._constants[key] = torch.tensor(array, dtype=dtype, device=self.rows.device)
        return self._constants[key]

    def forget_fields(self) -> None:
        """Fields are computed once and kept; a backend calls this when it has changed the arrays."""
        self.__dict__ = self._lasting.copy()


def history(state: State) -> list[State]:
    """`state`, then each earlier one that is kept."""
    states = [state]
    while "previous" in vars(states[-1]):
        states.append(states[-1].previous)
    return states


def forget_fields(state: State) -> None:
    """Have `state` and the earlier ones compute their fields anew."""
    for each in history(state):
        each.forget_fields()
