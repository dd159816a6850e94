"""Recovering an agent's spaces from the printed form that Stable-Baselines3 stores beside their pickles."""

import math
import re
from typing import Any

import numpy as np

from ...core.actions import ActionSpec
from ...core.spaces import MAX_CATEGORIES, Leaf
from ...core.tree import Path, path_name
from .archive import Unsupported

_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary")
_DICT_KEY = re.compile(r"""(?:\{|\[\(|\), \(?)(?:'([^'\\]*)'|"([^"\\]*)")[:,] """)
_PRINTED = {
    "Box": r"\((?P<low>.*), (?P<high>.*), \((?P<shape>[\d, ]*)\), (?P<dtype>\w+)\)",
    "Discrete": r"\((?P<n>\d+)(, start=(?P<start>-?\d+))?(, dtype=(?P<dtype>\w+))?\)",
    "MultiDiscrete": r"\((?P<nvec>\[[^,]*\])(, start=(?P<start>\[.*\]))?\)",
    "MultiBinary": r"\(\(?(?P<shape>[\d, ]+)\)?\)",
}


def read_observations(space: dict[str, Any]) -> tuple[Leaf, ...]:
    """In the order in which the agent's network joins them."""
    if _kind(space) != "Dict":
        return (_leaf((), _kind(space), space),)
    printed = space["spaces"]
    keys = list(_DICT_KEY.finditer(printed))
    if not keys:
        raise Unsupported(f"the keys of its observation cannot be read from {printed[:200]}.")
    ends = [key.start() + 1 for key in keys[1:]] + [len(printed)]
    paths = [(key[1] or key[2] or "",) for key in keys]
    return tuple(
        _leaf(path, *_parse(path, printed[key.end() : end]))
        for path, key, end in zip(paths, keys, ends, strict=True)
    )


def read_actions(space: dict[str, Any]) -> ActionSpec:
    kind, shape, dtype = _kind(space), _shape(space), np.dtype(space["dtype"])
    if kind not in _KINDS:
        raise Unsupported(f"its action space is a {kind}; only {', '.join(_KINDS)} can be read.")
    if kind != "Box":
        sizes = (2,) * math.prod(shape) if kind == "MultiBinary" else _sizes(space, "its action space")
        return ActionSpec(shape, dtype.name, sizes=sizes, starts=(0,) * len(sizes))
    if dtype.kind != "f":
        raise Unsupported(f"its actions are a Box of {dtype}, for which it gives fractions.")
    low, high = (
        tuple(_numbers(space[end], "the bounds of its actions").astype(dtype).tolist())
        for end in ("low", "high")
    )
    if not len(low) == len(high) == math.prod(shape):
        raise ValueError("the bounds do not fit the shape")
    return ActionSpec(shape, dtype.name, low, high)


def _kind(space: dict[str, Any]) -> str:
    """The class, without its module if it is Gym's or Gymnasium's own."""
    name: str = space[":type:"].split("'")[1]
    return re.sub(r"^gym(nasium)?\.spaces\.\w+\.", "", name)


def _parse(path: Path, printed: str) -> tuple[str, dict[str, Any]]:
    """From the `repr` of a space to the fields that it would have if it were not inside a Dict."""
    kind, _, _ = printed.partition("(")
    match = re.match(kind + _PRINTED[kind], printed, re.DOTALL) if kind in _PRINTED else None
    if match is None:
        raise Unsupported(f"the space of {path_name(path)} cannot be read from {printed[:200]}.")
    fields: dict[str, Any] = {name: value for name, value in match.groupdict().items() if value is not None}
    fields["shape"] = re.findall(r"\d+", fields.get("shape", ""))
    return kind, {"dtype": "int8" if kind == "MultiBinary" else "int64"} | fields


def _leaf(path: Path, kind: str, space: dict[str, Any]) -> Leaf:
    name = path_name(path)
    if kind not in _KINDS:
        raise Unsupported(f"its {name} is a {kind}; only {', '.join(_KINDS)} and Dict can be read.")
    shape, dtype = _shape(space), np.dtype(space["dtype"]).name
    if kind in ("Discrete", "MultiDiscrete"):
        sizes = _sizes(space, f"its {name}")
        shape = () if kind == "Discrete" else (len(sizes),)
        return Leaf(path, "categorical", shape, dtype, sizes, (0,) * len(sizes))
    if kind == "Box" and dtype == "uint8" and len(shape) == 3:
        low, high = (set(re.findall(r"\d+", space[end])) for end in ("low", "high"))
        if (low, high) == ({"0"}, {"255"}):
            raise Unsupported(
                f"its {name} is an image, and the archive does not say whether the axes were reordered."
            )
    return Leaf(path, "vector" if kind == "Box" else "binary", shape, dtype)


def _shape(space: dict[str, Any]) -> tuple[int, ...]:
    shape = tuple(map(int, space["_shape"] if "_shape" in space else space["shape"]))
    if math.prod(shape) > MAX_CATEGORIES:
        raise Unsupported(f"one of its spaces has shape {shape}, which is too large.")
    return shape


def _sizes(space: dict[str, Any], name: str) -> tuple[int, ...]:
    if _numbers(space.get("start", 0), f"the first values of {name}").any():
        raise Unsupported(f"{name} does not start at 0, which Stable-Baselines3 ignores.")
    sizes = _numbers(space["nvec"] if "nvec" in space else space["n"], f"the sizes of {name}")
    return tuple(map(int, sizes))


def _numbers(printed: Any, name: str) -> np.ndarray:
    """A number or an array, as NumPy prints it, flattened."""
    text = str(printed)
    if "..." in text:
        raise Unsupported(
            f"{name} are stored abbreviated. Save the agent again after "
            "numpy.set_printoptions(threshold=sys.maxsize)."
        )
    return np.array([float(word) for word in re.findall(r"[^\s\[\],]+", text)])
