"""Judging an environment's spaces, and the values that it returns."""

import math
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils import passive_env_checker

from ...core.errors import ConfigError
from ...core.spaces import MAX_WORDS, observation_leaves, words_kept
from ...core.tree import Path, path_name
from ..batches import ActionConverter, with_words
from ..gymnasium.probe import numeric_shape
from ..missions import count_words
from .report import Report

FINITE_FIX = "Look for a division by zero, an overflow, or a simulation that has become unstable."


def check_spaces(observations: spaces.Space[Any], actions: spaces.Space[Any], report: Report) -> None:
    try:
        observation_leaves(with_words(observations))
    except ConfigError as error:
        report.error("observation space", str(error))
    try:
        ActionConverter(actions, 1)
    except ConfigError as error:
        report.error("action space", str(error))
    if isinstance(actions, spaces.Box) and not actions.is_bounded():
        report.warning(
            "action bounds",
            "The actions have no finite bounds, so a policy cannot be scaled to them, and SAC refuses them.",
            "Give the Box the range that the task can use.",
        )
    for name, space in (("observation", observations), ("action", actions)):
        with warnings.catch_warnings(record=True, action="always") as remarks:
            try:
                getattr(passive_env_checker, f"check_{name}_space")(space)
            except Exception as error:
                report.error(
                    f"{name} space", f"Gymnasium rejects the {name} space: {error}", "Correct the space."
                )
        for remark in remarks or ():
            text = re.sub(r"\x1b\[\d+m|WARN: ", "", str(remark.message))
            report.warning(text, f"Gymnasium remarks: {text}", "Correct the space, unless that is intended.")


def check_observation(
    space: spaces.Space[Any], value: Any, when: str, report: Report, path: Path = ()
) -> None:
    def flag(topic: str, problem: str, fix: str, is_error: bool = True) -> None:
        note = report.error if is_error else report.warning
        note(f"{topic} of {path_name(path)}", f"{when}, {path_name(path)} {problem}.", fix)

    match_fix = "Make observation_space and the observation agree."
    if isinstance(space, spaces.Dict):
        if not isinstance(value, Mapping):
            return flag("type", f"is a {type(value).__name__}, but its space is a Dict", match_fix)
        if missing := [key for key in space.spaces if key not in value]:
            flag("missing keys", f"lacks the keys {missing}", match_fix)
        if extra := [key for key in value if key not in space.spaces]:
            flag(
                "extra keys",
                f"has the keys {extra}, which its space lacks and no policy sees",
                match_fix,
                False,
            )
        for key, branch in space.spaces.items():
            if key in value:
                check_observation(branch, value[key], when, report, (*path, key))
    elif isinstance(space, spaces.Tuple):
        if not isinstance(value, tuple | list | np.ndarray) or np.isscalar(value) or len(value) != len(space):
            return flag("type", f"is not a tuple of {len(space)} parts", match_fix)
        for index, branch in enumerate(space.spaces):
            check_observation(branch, value[index], when, report, (*path, index))
    elif isinstance(space, spaces.Text):
        if not isinstance(value, str):
            flag("type", f"is {value!r}, but its space is a Text", match_fix)
        elif (words := count_words(value)) > (kept := words_kept(space.max_length)):
            fix = f"Raise the Text's max_length, or shorten the text; {MAX_WORDS} words are the most."
            flag("length", f"has {words} words, of which only {kept} are kept", fix)
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        if (shape := numeric_shape(value)) != space.shape:
            found = f"is {value!r:.60}" if shape is None else f"has shape {shape}"
            return flag("shape", f"{found}, but its space holds numbers of shape {space.shape}", match_fix)
        array, dtype = np.asarray(value), np.dtype(space.dtype)
        if (
            array.dtype != dtype
            and isinstance(space, spaces.Box)
            and (shape or isinstance(value, np.ndarray))
        ):
            flag("dtype", f"has dtype {array.dtype}, and is cast to {dtype}", f"Return {dtype}.", False)
        if not np.isfinite(array).all():
            return flag("finiteness", f"holds {array[~np.isfinite(array)].flat[0]}", FINITE_FIX)
        if dtype.kind != "f" and array.dtype.kind == "f" and (array != np.rint(array)).any():
            flag("fractions", f"holds fractions, which its space's {dtype} loses", match_fix)
        if problem := _outside(space, array):
            flag("range", problem, "Widen the space, or clip the value.")
    return None


def _outside(space: Any, array: np.ndarray) -> str | None:
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
        if low.dtype.kind == "f":
            with np.errstate(over="ignore"):
                array = array.astype(low.dtype)  # as a batch does; 0.1 and its float32 are the same bound
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape, int), np.ones(space.shape, int)
    else:
        low = space.start
        high = space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    outside = (array < low) | (array > high)
    if not outside.any():
        return None
    index = np.unravel_index(outside.argmax(), outside.shape)
    place = f" at {list(map(int, index))}" if index else ""
    return f"is {array[index]:g}{place}, outside its space, which runs from {low[index]:g} to {high[index]:g}"


def check_outcome(
    reward: Any, terminated: Any, truncated: Any, when: str, report: Report
) -> tuple[float, bool]:
    """Returns the reward, or 0 if it is unusable, and whether the episode has ended."""
    number = 0.0
    if not _is_one_number(reward):
        report.error("reward", f"{when}, the reward is {reward!r:.60}.", "Return one number.")
    elif not abs(value := float(np.asarray(reward).item())) <= float(np.finfo(np.float32).max):
        report.error("finiteness of reward", f"{when}, the reward is {value}.", FINITE_FIX)
    else:
        number = value
    ended = False
    for name, flag in (("terminated", terminated), ("truncated", truncated)):
        is_usable = flag is None or _is_one_number(flag)
        if not isinstance(flag, bool | np.bool_):
            note = report.warning if is_usable else report.error
            note(name, f"{when}, {name} is {flag!r:.60}.", "Return True or False.")
        ended |= is_usable and bool(flag)
    return number, ended


def _is_one_number(value: Any) -> bool:
    shape = numeric_shape(value)
    return shape is not None and math.prod(shape) == 1
