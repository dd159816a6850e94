"""SciPy's `Rotation`, for one rotation at a time, with SciPy's signs, ranges and thresholds."""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np

from . import arrays
from .dtypes import FLOAT, Origin
from .formulas import Formula, stacked
from .graph import VARYING_LENGTH, Graph
from .node import Node, Shape
from .values import Rotation, Value

_SMALL_ANGLE = 1e-3  # up to which a series replaces a division by the angle
_GIMBAL_LOCK = 1e-7
_NEWTON_STEPS = 8  # enough for any matrix whose determinant has a trustworthy sign
_XYZ = (0, 1, 2)


def compose(g: Graph, left: Rotation, right: Rotation) -> Rotation:
    """`left * right`, which turns by `right` first."""
    return _normalized(_product(Formula(g, left.quaternion), Formula(g, right.quaternion)))


def _from_quat(g: Graph, quat: Value, *, scalar_first: Value = None) -> Rotation:
    q = _given(g, quat, (4,), "the quaternion")
    q = q[1, 2, 3, 0] if _is_set(g, scalar_first, "scalar_first") else q
    arrays.fail_unless(g, (q.norm() > 0).node, "this quaternion has length 0. No rotation is [0, 0, 0, 1].")
    return _normalized(q)


def _from_rotvec(g: Graph, rotvec: Value, degrees: Value = None) -> Rotation:
    vector = _in_radians(_given(g, rotvec, (3,), "the rotation vector"), degrees)
    angle = vector.norm()
    series = 0.5 - angle**2 / 48 + angle**4 / 3840
    scale = (angle <= _SMALL_ANGLE).choose(series, (angle / 2).map("sin") / angle)
    return Rotation(stacked(*(scale * vector), (angle / 2).map("cos")).node)


def _from_euler(g: Graph, seq: Value, angles: Value, degrees: Value = None) -> Rotation:
    axes, node = _axes(g, seq, (1, 2, 3)), arrays.array(g, angles)
    given = _given(g, node if node.shape else arrays.flatten(g, node), (len(axes),), "the angles")
    zero = Formula(g, g.constant(0.0))
    turns = [
        stacked(*(half.map("sin") if at == axis else zero for at in _XYZ), half.map("cos"))
        for axis, half in zip(axes, _in_radians(given, degrees) / 2, strict=True)
    ]
    # Capital letters name axes that turn with the body.
    first, *later = turns
    return Rotation(
        functools.reduce(_product if seq.isupper() else lambda q, turn: _product(turn, q), later, first).node
    )


def _from_matrix(g: Graph, matrix: Value) -> Rotation:
    """Each row of `candidates` is a multiple of the quaternion. The longest loses the fewest digits."""
    xx, xy, xz, yx, yy, yz, zx, zy, zz = _nearest_rotation(_given(g, matrix, (3, 3), "the matrix"))
    trace = xx + yy + zz
    candidates = stacked(
        stacked(1 - trace + 2 * xx, yx + xy, zx + xz, zy - yz),
        stacked(yx + xy, 1 - trace + 2 * yy, zy + yz, xz - zx),
        stacked(zx + xz, zy + yz, 1 - trace + 2 * zz, yx - xy),
        stacked(zy - yz, xz - zx, yx - xy, 1 + trace),
    )
    longest = stacked(xx, yy, zz, trace).reduce("argmax")
    return _normalized(Formula(g, arrays.take(g, candidates.node, 0, longest.node)))


def _as_quat(g: Graph, rotation: Rotation, canonical: Value = None, *, scalar_first: Value = None) -> Node:
    q = Formula(g, rotation.quaternion)
    q = _canonical(q) if _is_set(g, canonical, "canonical") else q
    return (q[3, 0, 1, 2] if _is_set(g, scalar_first, "scalar_first") else q).node


def _as_matrix(g: Graph, rotation: Rotation) -> Node:
    x, y, z, w = Formula(g, rotation.quaternion)
    return stacked(
        stacked(x * x - y * y - z * z + w * w, 2 * (x * y - z * w), 2 * (x * z + y * w)),
        stacked(2 * (x * y + z * w), y * y - x * x - z * z + w * w, 2 * (y * z - x * w)),
        stacked(2 * (x * z - y * w), 2 * (y * z + x * w), -(x * x) - y * y + z * z + w * w),
    ).node


def _as_rotvec(g: Graph, rotation: Rotation, degrees: Value = None) -> Node:
    angle = Formula(g, _magnitude(g, rotation))
    series = 2 + angle**2 / 12 + 7 * angle**4 / 2880
    scale = (angle <= _SMALL_ANGLE).choose(series, angle / (angle / 2).map("sin"))
    return _from_radians(scale * _canonical(Formula(g, rotation.quaternion))[_XYZ], degrees)


def _as_mrp(g: Graph, rotation: Rotation) -> Node:
    q = Formula(g, rotation.quaternion)
    return ((q[3] < 0).choose(-q[_XYZ], q[_XYZ]) / (1 + abs(q[3]))).node


def _as_euler(g: Graph, rotation: Rotation, seq: Value, degrees: Value = None) -> Node:
    """The method of Bernardes and Viollet (2022). In gimbal lock, the last angle is 0."""
    axes, q = _axes(g, seq, (3,)), Formula(g, rotation.quaternion)
    is_extrinsic = seq.islower()
    i, j, last = axes if is_extrinsic else axes[::-1]
    k = 3 - i - j
    sign = 1 if (j - i) % 3 == 1 else -1
    a, b, c, d = q[3], q[i], q[j], sign * q[k]
    if last != i:
        a, b, c, d = a - c, b + d, c + a, d - b
    middle = 2 * c.map("hypot", d).map("atan2", a.map("hypot", b))
    half_sum, half_difference = b.map("atan2", a), d.map("atan2", c)
    is_straight = middle <= _GIMBAL_LOCK
    is_locked = is_straight | (abs(middle - math.pi) <= _GIMBAL_LOCK)
    whole_turn = 2 * is_straight.choose(half_sum, -half_difference if is_extrinsic else half_difference)
    first = is_locked.choose(whole_turn if is_extrinsic else 0.0, half_sum - half_difference)
    third = is_locked.choose(0.0 if is_extrinsic else whole_turn, half_sum + half_difference)
    if last != i:
        middle, third = middle - math.pi / 2, sign * third
    angles = stacked(first, middle, third) if is_extrinsic else stacked(third, middle, first)
    angles = (angles < -math.pi).choose(
        angles + math.tau, (angles > math.pi).choose(angles - math.tau, angles)
    )
    return _from_radians(angles, degrees)


def _apply(g: Graph, rotation: Rotation, vectors: Value, inverse: Value = None) -> Node:
    rows = arrays.array(g, vectors).shape[:-1][:1]
    points, matrix = _given(g, vectors, (*rows, 3), "the vectors"), Formula(g, _as_matrix(g, rotation))
    return (points @ (matrix if _is_set(g, inverse, "inverse") else matrix.transposed())).node


def _inverse(g: Graph, rotation: Rotation) -> Rotation:
    return Rotation(g.map("mul", rotation.quaternion, g.constants(np.array([-1.0, -1.0, -1.0, 1.0]))))


def _magnitude(g: Graph, rotation: Rotation) -> Node:
    q = Formula(g, rotation.quaternion)
    return (2 * q[_XYZ].norm().map("atan2", abs(q[3]))).node


def _product(p: Formula, q: Formula) -> Formula:
    cross = p[1, 2, 0] * q[2, 0, 1] - p[2, 0, 1] * q[1, 2, 0]
    vector = p[3] * q[_XYZ] + q[3] * p[_XYZ] + cross
    return stacked(*vector, p[3] * q[3] - p[0] * q[0] - p[1] * q[1] - p[2] * q[2])


def _normalized(q: Formula) -> Rotation:
    return Rotation((q / q.norm()).node)


def _canonical(q: Formula) -> Formula:
    """Of q and -q, the one in which the first of w, x, y and z that is not 0 is positive."""
    leading = q[2]
    for part in q[1, 0, 3]:
        leading = part.map("eq", 0).choose(leading, part)
    return (leading < 0).choose(-q, q)


def _nearest_rotation(matrix: Formula) -> Formula:
    """Its nine values. SciPy finds it by an SVD, which no kernel offers, so this takes Newton's steps."""
    g, given = matrix.g, matrix.reshape(9)
    problem = "this matrix is no rotation: its determinant is not positive. Check the order of its axes."
    arrays.fail_if(g, ((given * _cofactors(given))[_XYZ].reduce("sum") <= 0).node, problem)
    nearest = given
    for _ in range(_NEWTON_STEPS):
        cofactors = _cofactors(nearest)
        nearest = nearest / nearest.norm() + cofactors / cofactors.norm()
    identity = Formula(g, g.constants(np.eye(3).ravel()))
    error = abs((matrix @ matrix.transposed()).reshape(9) - identity)
    is_orthogonal = (error <= 1e-12 + 1e-5 * identity).reduce("all")
    return is_orthogonal.choose(given, math.sqrt(3) * nearest / nearest.norm())


def _cofactors(flat: Formula) -> Formula:
    def shifted(down: int, right: int) -> Formula:
        return flat[[(row + down) % 3 * 3 + (column + right) % 3 for row in _XYZ for column in _XYZ]]

    return shifted(1, 1) * shifted(2, 2) - shifted(1, 2) * shifted(2, 1)


def _given(g: Graph, value: Value, shape: Shape, what: str) -> Formula:
    node = arrays.array(g, value)
    if node.kept:
        raise g.error(VARYING_LENGTH)
    if node.shape != shape:
        raise g.error(f"{what} must have shape {shape}, got {node.shape}. Make one rotation at a time.")
    return Formula(g, g.with_origin(g.cast(node, FLOAT), Origin.NUMPY))


def _axes(g: Graph, seq: Value, lengths: tuple[int, ...]) -> list[int]:
    is_named = isinstance(seq, str) and (set(seq) <= set("xyz") or set(seq) <= set("XYZ"))
    if not is_named or len(seq) not in lengths or any(a == b for a, b in itertools.pairwise(seq)):
        raise g.error('these are not the axes of Euler angles. Name them like "xyz" or "ZYX".')
    return ["xyz".index(letter) for letter in seq.lower()]


def _is_set(g: Graph, flag: Value, name: str) -> bool:
    return flag is not None and bool(arrays.fixed(g, flag, name))


def _in_radians(angles: Formula, degrees: Value) -> Formula:
    return angles.map("deg2rad") if _is_set(angles.g, degrees, "degrees") else angles


def _from_radians(angles: Formula, degrees: Value) -> Node:
    return (angles.map("rad2deg") if _is_set(angles.g, degrees, "degrees") else angles).node


CONSTRUCTORS: dict[str, Callable[..., Value]] = {
    "from_quat": _from_quat,
    "from_rotvec": _from_rotvec,
    "from_euler": _from_euler,
    "from_matrix": _from_matrix,
    "identity": lambda g: Rotation(g.constants(np.array([0.0, 0.0, 0.0, 1.0]))),
}
METHODS: dict[str, Callable[..., Value]] = {
    "as_quat": _as_quat,
    "as_rotvec": _as_rotvec,
    "as_euler": _as_euler,
    "as_matrix": _as_matrix,
    "as_mrp": _as_mrp,
    "apply": _apply,
    "inv": _inverse,
    "magnitude": _magnitude,
}
