"""What a person would want to know of a task besides its fields: its timing, its actions and its endings."""

import contextlib
import functools
import inspect
import re
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from ..core.env import Env
from ..core.spaces import observation_leaves
from .envpool.catalog import family
from .registry import find_spec
from .sources import resolve

_LONGEST_SECTION = 3000  # characters
GRID_ACTIONS = ("turn left", "turn right", "step forward", "pick up", "drop", "open or close", "nothing")
_HAND_ACTIONS = "Entries 0, 1 and 2 move the hand along x, y and z. Entry 3 closes the gripper if positive."


@dataclass(frozen=True)
class Documentation:
    """Whatever is not known is empty."""

    step_seconds: float | None = None
    actions: str = ""
    ending: str = ""
    """What ends an episode before its time limit."""
    observation: str = ""
    about: str = ""
    """The docstring of a user's own robot."""


def documentation(env: Env) -> Documentation:
    """From the task's model and docstrings. Its source code is never read."""
    from .mujoco.task import MujocoTask  # MuJoCo is slow to import, and every run imports this module

    if isinstance(task := getattr(env, "task", None), MujocoTask):
        return _of_robot(task, env)
    if env.backend == "envpool" and family(env.name) == "mujoco.metaworld":
        return Documentation(1 / env.render_fps, _HAND_ACTIONS)
    creator = _creator(env)
    # Not `inspect.getdoc`, which would give a class without a docstring that of `gymnasium.Env`.
    text = inspect.cleandoc(getattr(creator, "__doc__", None) or "")
    names = GRID_ACTIONS if has_grid_actions(env) else getattr(creator, "action_names", ())
    has_sections = bool(re.search(r"^#+ ", text, re.MULTILINE))
    return Documentation(
        _step_seconds(env, creator),
        "; ".join(f"{index}: {name}" for index, name in enumerate(names)) or _section(text, "action"),
        _section(text, "episode end|terminat"),
        _section(text, "observation") if has_sections else _shortened(text),
    )


def has_grid_actions(env: Env) -> bool:
    is_grid = env.is_minigrid or any(
        leaf.kind == "grid" for leaf in observation_leaves(env.observation_space)
    )
    return is_grid and env.action_space == gym.spaces.Discrete(len(GRID_ACTIONS))


def _of_robot(task: Any, env: Any) -> Documentation:
    from .mujoco.task import MujocoTask

    model, actions = env.model, inspect.getdoc(task.action_to_ctrl) or ""
    if type(task).action_to_ctrl is MujocoTask.action_to_ctrl:
        actions = "; ".join(f"{index}: {_describe_motor(model, index)}" for index in range(model.nu))
    elif actions == inspect.getdoc(MujocoTask.action_to_ctrl):
        actions = ""
    ending = inspect.getdoc(task.terminated) or ""
    is_documented = ending != inspect.getdoc(MujocoTask.terminated)
    can_end = getattr(task, "terminate_when_unhealthy", True)
    is_ours = type(task).__module__.startswith("scoutrl.")
    about = "" if is_ours else _shortened(inspect.cleandoc(type(task).__doc__ or ""))
    return Documentation(env.dt, actions, ending if is_documented and can_end else "", about=about)


def _describe_motor(model: Any, index: int) -> str:
    import mujoco

    is_on_joint = model.actuator_trntype[index] == mujoco.mjtTrn.mjTRN_JOINT.value
    part = model.joint(model.actuator_trnid[index, 0]).name if is_on_joint else model.actuator(index).name
    is_servo = model.actuator_biastype[index] != mujoco.mjtBias.mjBIAS_NONE.value
    joint = model.actuator_trnid[index, 0]
    is_hinge = is_on_joint and model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_HINGE.value
    effect = "the target of" if is_servo else "the torque on" if is_hinge else "the force on"
    return f"{effect} {part or 'an unnamed part'}"


def _creator(env: Env) -> Any:
    """The class or the function that builds the task in Gymnasium."""
    if env.source is None:
        return None
    target = resolve(env.source)
    creator = target.creator
    if creator is None and (spec := find_spec(env.task_id or target.name)):
        with contextlib.suppress(ImportError, gym.error.Error):
            creator = (
                load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
            )
    while isinstance(creator, functools.partial):
        creator = creator.func
    return creator


def _step_seconds(env: Env, creator: Any) -> float | None:
    """A class may state it. Gymnasium's own tasks set it in their constructors, which are cheap."""
    holder = creator
    if str(getattr(creator, "__module__", "")).startswith(
        ("gymnasium.envs.classic_control", "gymnasium.envs.mujoco")
    ):
        holder = creator()
    seconds = getattr(holder, "dt", None) or getattr(holder, "tau", None)
    return float(seconds) if isinstance(seconds, float) and "frame_skip" not in env.env_kwargs else None


def _section(text: str, title: str) -> str:
    """What stands under the first Markdown heading that matches, with its subsections."""
    heading = re.search(rf"^(#+) .*(?:{title}).*$", text, re.IGNORECASE | re.MULTILINE)
    if not heading:
        return ""
    return _shortened(re.split(rf"^#{{1,{len(heading[1])}}} ", text[heading.end() :], flags=re.MULTILINE)[0])


def _shortened(text: str) -> str:
    """Without the padding of tables, figures and the addresses of links."""
    text = re.sub(r"```\{figure\}.*?```|!\[[^]]*\]\([^)]*\)|(?<=\])\(http[^)]*\)", "", text, flags=re.DOTALL)
    lines = (" ".join(line.split()) for line in text.splitlines())
    kept = "\n".join(line for line in lines if line.strip("|-: "))
    return kept if len(kept) <= _LONGEST_SECTION else kept[:_LONGEST_SECTION].rpartition("\n")[0] + "\n…"
