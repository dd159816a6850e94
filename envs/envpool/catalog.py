"""Which of EnvPool's tasks and settings this backend offers."""

from collections.abc import Mapping
from typing import Any

from ...core.errors import did_you_mean
from .library import load

# Its other families have several players, nested actions or several lives to an episode.
_FAMILIES = ("mujoco.metaworld", "mujoco.dmc", "minigrid", "mujoco.gym", "classic_control")
_NOT_FOR_USERS = {
    *("num_envs", "batch_size", "num_threads", "max_num_players", "thread_affinity_offset"),
    *("base_path", "seed", "env_seed", "gym_reset_return_info", "task_name", "xml_file"),
}
_POSITIVE = ("max_episode_steps", "frame_skip", "frame_stack", "render_width", "render_height")
_CAMERA = {"render_camera_id": -1, "render_width": 0, "render_height": 0}


def family(env_id: str) -> str:
    module: str = load().registration.registry.specs[env_id][0]
    return module.removeprefix("envpool.")


def task_ids() -> list[str]:
    return [name for name in load().list_all_envs() if _is_offered(name, family(name))]


def _is_offered(env_id: str, its_family: str) -> bool:
    is_retired = its_family == "mujoco.gym" and env_id.endswith(("-v2", "-v3"))
    has_unsolvable_levels = "MultiRoom" in env_id
    return its_family in _FAMILIES and not is_retired and not has_unsolvable_levels


def supports(env_id: str, env_kwargs: Mapping[str, Any]) -> str | None:
    """None if the backend can build this, else the reason. A bad value in C++ would end the process."""
    if env_id not in task_ids():
        return "it does not implement this task"
    defaults = load().make_spec(env_id).config._asdict()
    if family(env_id).startswith("mujoco."):
        defaults |= _CAMERA
    # All of MiniGrid's levels share one list of settings, most of which any one level ignores.
    known = {"max_episode_steps"} if family(env_id) == "minigrid" else defaults.keys() - _NOT_FOR_USERS
    for key, value in env_kwargs.items():
        if key not in known:
            hint = did_you_mean(key, known) or f" It takes {', '.join(sorted(known))}"
            return f"EnvPool takes no argument named {key!r} for it.{hint}"
        kind = type(defaults[key])
        if type(value) is not kind and not (kind is float and type(value) is int):
            return f"{key} must be of type {kind.__name__}, got {value!r}"
        if key in _POSITIVE and not 0 < value < 2**31:
            return f"{key} must be a positive whole number, got {value!r}"
    return None
