"""Fields named after the joints, bodies, sensors, sites and geoms of a model."""

import keyword
import re
from collections.abc import Collection, Iterator
from typing import Any

from .state import GEOM_CONTACTS, OPTIONAL_ARRAYS, STANDARD_ARRAYS, Array, Quantity, State

RESERVED_NAMES = frozenset(
    {
        *STANDARD_ARRAYS,
        *OPTIONAL_ARRAYS,
        *GEOM_CONTACTS,
        "touches_ground",
        "rows",
        "xp",
        "dt",
        "previous",
        *dir(State),
    }
)

_SENSOR_UNITS = {
    "N": ("touch", "force"),
    "N m": ("torque",),
    "m": ("rangefinder", "framepos", "subtreecom", "tendonpos"),
    "m/s": ("velocimeter", "framelinvel", "subtreelinvel", "tendonvel"),
    "m/s²": ("accelerometer", "framelinacc"),
    "rad/s": ("gyro", "frameangvel", "ballangvel"),
    "rad/s²": ("frameangacc",),
    "quaternion w, x, y, z": ("framequat", "ballquat"),
    "rad, or m for a slide": ("jointpos",),
    "rad/s, or m/s for a slide": ("jointvel",),
}
_QUATERNION = "as a quaternion (w, x, y, z)"
_POSITION = "Position x, y, z of {} in the world (m)"
_TOUCHES_GROUND = "1 if {} touches the ground or anything else fixed to the world, else 0"


def model_fields(model: Any, taken: Collection[str] = ()) -> dict[str, Quantity]:
    fields: dict[str, Quantity] = {}
    reserved = RESERVED_NAMES.union(taken)
    finders = {"joint": _joints, "body": _bodies, "sensor": _sensors, "site": _sites, "geom": _geoms}
    for kind, find in finders.items():
        for raw_name, quantity in find(model):
            # Fields are read as attributes, and MJCF lets a joint, a body and a sensor share a name.
            name = re.sub(r"\W", "_", raw_name)
            while name in fields or name in reserved or keyword.iskeyword(name) or name[0].isdigit():
                name = f"{kind}_{name}"
            fields[name] = quantity
    return fields


def entry(description: str, array: str, index: int | slice) -> Quantity:
    """A field that is a part of one of the state's arrays."""
    return Quantity(description, lambda state: getattr(state, array)[:, index], (array,))


def _joints(model: Any) -> Iterator[tuple[str, Quantity]]:
    import mujoco

    for index in range(model.njnt):
        name, kind = model.joint(index).name, mujoco.mjtJoint(model.jnt_type[index])
        position, velocity = int(model.jnt_qposadr[index]), int(model.jnt_dofadr[index])
        if not name:
            continue
        if kind == mujoco.mjtJoint.mjJNT_HINGE:
            yield f"{name}_angle", entry(f"Angle of the hinge {name} (rad)", "qpos", position)
            yield f"{name}_speed", entry(f"Angular velocity of the hinge {name} (rad/s)", "qvel", velocity)
        elif kind == mujoco.mjtJoint.mjJNT_SLIDE:
            yield f"{name}_offset", entry(f"Position along the slide {name} (m)", "qpos", position)
            yield f"{name}_speed", entry(f"Velocity along the slide {name} (m/s)", "qvel", velocity)
        else:
            if kind == mujoco.mjtJoint.mjJNT_BALL:
                text = f"Rotation of the ball joint {name}, {_QUATERNION}"
                yield f"{name}_rotation", entry(text, "qpos", slice(position, position + 4))
            else:  # a free joint: its body's fields give the pose and the linear velocity
                velocity += 3
            text = f"Angular velocity of the joint {name} about its body's x, y and z axes (rad/s)"
            yield f"{name}_angular_velocity", entry(text, "qvel", slice(velocity, velocity + 3))


def _bodies(model: Any) -> Iterator[tuple[str, Quantity]]:
    for body in range(1, model.nbody):
        if name := model.body(body).name:
            yield f"{name}_position", entry(_POSITION.format(name), "xpos", body)
            yield f"{name}_orientation", entry(f"Orientation of {name}, {_QUATERNION}", "xquat", body)
            yield f"{name}_velocity", _velocity(name, "xpos", body)
            yield f"{name}_touches_ground", entry(_TOUCHES_GROUND.format(name), "touches_ground", body)


def _sites(model: Any) -> Iterator[tuple[str, Quantity]]:
    for site in range(model.nsite):
        if name := model.site(site).name:
            yield f"{name}_position", entry(_POSITION.format(f"the site {name}"), "site_xpos", site)
            yield f"{name}_velocity", _velocity(f"the site {name}", "site_xpos", site)


def _geoms(model: Any) -> Iterator[tuple[str, Quantity]]:
    for geom in range(model.ngeom):
        if name := model.geom(geom).name:
            subject = f"the geom {name}"
            yield f"{name}_position", entry(_POSITION.format(subject), "geom_xpos", geom)
            yield (
                f"{name}_in_contact",
                entry(f"1 if {subject} touches anything, else 0", "geom_in_contact", geom),
            )
            if model.body_weldid[model.geom_bodyid[geom]]:
                yield f"{name}_velocity", _velocity(subject, "geom_xpos", geom)
                yield (
                    f"{name}_touches_ground",
                    entry(_TOUCHES_GROUND.format(subject), "geom_touches_ground", geom),
                )


def _velocity(name: str, array: str, index: int) -> Quantity:
    def compute(state: State) -> Array:
        return (getattr(state, array)[:, index] - getattr(state.previous, array)[:, index]) / state.dt

    return Quantity(f"Velocity x, y, z of {name} over the last step (m/s)", compute, (array,))


def _sensors(model: Any) -> Iterator[tuple[str, Quantity]]:
    import mujoco

    for index in range(model.nsensor):
        if name := model.sensor(index).name:
            kind = mujoco.mjtSensor(model.sensor_type[index]).name.removeprefix("mjSENS_").lower()
            unit = next((unit for unit, kinds in _SENSOR_UNITS.items() if kind in kinds), "SI units")
            start, size = int(model.sensor_adr[index]), int(model.sensor_dim[index])
            columns = start if size == 1 else slice(start, start + size)
            yield name, entry(f"Reading of the {kind} sensor {name} ({unit})", "sensordata", columns)
