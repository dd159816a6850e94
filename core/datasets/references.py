"""Whether a dataset's reference returns were measured on the task at hand."""

import json
import re
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from ..env import Env
from ..settings import plain


def mismatch(measured: Mapping[str, Any], env: Env) -> str | None:
    """The settings that would make `env` the task of `measured`, a Gymnasium spec; None if it is so."""
    if unversioned(measured.get("id") or env.name) != unversioned(env.name):
        name, given = measured["id"], {}
    else:
        name, given = env.name, json.loads(json.dumps(plain(env.env_kwargs)))
    spec = gym.registry.get(name)
    defaults = json.loads(json.dumps(plain(spec.kwargs))) if spec else {}
    defaults["max_episode_steps"] = spec.max_episode_steps if spec else env.max_episode_steps
    wanted = dict(measured.get("kwargs") or {})
    if measured.get("max_episode_steps") is not None:
        wanted["max_episode_steps"] = measured["max_episode_steps"]
    if wrappers := given.pop("additional_wrappers", None):
        theirs = measured.get("additional_wrappers") or ()
        if wrappers != [{"_target_": each["entry_point"], **(each["kwargs"] or {})} for each in theirs]:
            return "the dataset's own wrappers="
    actual, expected = defaults | given, defaults | wanted
    odd = [key for key in actual | expected if key != "render_mode" and actual.get(key) != expected.get(key)]
    advice = [f"env={name}"] * (name != env.name)
    advice += [_typed(f"env_kwargs.{key}", wanted[key]) for key in odd if key in wanted]
    advice += [f"no env_kwargs.{key}" for key in odd if key not in wanted]
    return " ".join(advice) or None


def _typed(key: str, value: Any) -> str:
    text = json.dumps(value, separators=(",", ":"))
    return f"{key}={text}" if re.fullmatch(r"[\w.+-]+", text) else f"'{key}={text}'"


def unversioned(env_id: str) -> str:
    return re.sub(r"-v\d+$", "", env_id)
