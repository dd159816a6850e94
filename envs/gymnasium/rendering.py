"""Images of an environment that was not built for rendering, with or without a display."""

import ctypes.util
import os
import sys
from typing import Any

import gymnasium as gym
import numpy as np

from ...core.errors import ConfigError
from .recipe import PlainEnv


def render_frame(name: str, env: PlainEnv) -> np.ndarray:
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        if "mujoco" in sys.modules and "MUJOCO_GL" not in os.environ:  # or it would try to open a window
            os.environ["MUJOCO_GL"] = "egl" if ctypes.util.find_library("EGL") else "osmesa"
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    world = env.unwrapped
    _follow_the_robot(world)
    # Some tasks, such as the mazes, leave the drawing to an environment that they hold.
    painters = [world, *(part for part in vars(world).values() if isinstance(part, gym.Env))]
    modes = [(painter.unwrapped, painter.unwrapped.render_mode) for painter in painters]
    try:
        for painter, _ in modes:
            painter.render_mode = "rgb_array"
            # Gymnasium's MuJoCo draws into whichever OpenGL context was used last, even another's.
            if viewer := getattr(getattr(painter, "mujoco_renderer", None), "viewer", None):
                viewer.make_context_current()
        frame: Any = env.render()
    except NotImplementedError:
        frame = None
    finally:
        for painter, mode in modes:
            painter.render_mode = mode
    if not isinstance(frame, np.ndarray) or frame.ndim != 3 or frame.shape[2] not in (3, 4):
        raise ConfigError(f"{name} cannot draw images: in the rgb_array mode, its render returns no image.")
    return np.array(frame[..., :3], np.uint8, order="C")


def _follow_the_robot(world: Any) -> None:
    """Gymnasium's default MuJoCo camera stays at the start, and a good policy soon leaves its view."""
    renderer, chosen = getattr(world, "mujoco_renderer", None), world.spec.kwargs if world.spec else {}
    if getattr(renderer, "camera_id", None) == -1 and not any("camera" in key for key in chosen):
        names = [world.model.camera(index).name for index in range(world.model.ncam)]
        if "track" in names:
            world.mujoco_renderer.camera_id = names.index("track")
