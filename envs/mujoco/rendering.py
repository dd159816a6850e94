"""Images of a simulation, with or without a display."""

import atexit
import copy
import functools
import importlib
import os
import sys
import warnings
from typing import Any

import mujoco
import numpy as np

from ...core.errors import ConfigError, did_you_mean
from .task import MujocoTask


class Camera:
    """Draws poses of one model off screen."""

    def __init__(self, model: Any, task: MujocoTask) -> None:
        self._model = model = copy.copy(model)
        width, height = task.picture_size
        model.vis.global_.offwidth = max(model.vis.global_.offwidth, width)
        model.vis.global_.offheight = max(model.vis.global_.offheight, height)
        self._data = mujoco.MjData(model)
        self._view = _choose_view(model, task)
        self._options = mujoco.MjvOption()
        for flag, shown in (task.visual_options or {}).items():
            self._options.flags[int(flag)] = shown
        self._scene = mujoco.MjvScene(model, task.max_geom)
        self._viewport = mujoco.MjrRect(0, 0, width, height)
        self._gl = _gl_platform().GLContext(width, height)
        self._gl.make_current()
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        # Left to the garbage collector, the buffers would be freed in another camera's context, or too late.
        atexit.register(self.close)

    def render(self, qpos: np.ndarray) -> np.ndarray:
        self._data.qpos[:] = qpos
        mujoco.mj_forward(self._model, self._data)
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self._model, self._data, self._options, None, self._view, everything, self._scene
        )
        self._gl.make_current()
        mujoco.mjr_render(self._viewport, self._scene, self._context)
        pixels = np.empty((self._viewport.height, self._viewport.width, 3), np.uint8)
        mujoco.mjr_readPixels(pixels, None, self._viewport, self._context)
        return pixels[::-1].copy()

    def close(self) -> None:
        atexit.unregister(self.close)
        self._gl.make_current()
        self._context.free()
        self._gl.free()


def _choose_view(model: Any, task: MujocoTask) -> Any:
    view = mujoco.MjvCamera()
    mujoco.mjv_defaultFreeCamera(model, view)
    names = [model.camera(index).name for index in range(model.ncam)]
    chosen = task.camera_id
    if task.camera_name is not None:
        if task.camera_name not in names:
            hint = did_you_mean(str(task.camera_name), names)
            raise ConfigError(f"{task.xml_file} has no camera named {task.camera_name}.{hint}")
        chosen = names.index(task.camera_name)
    elif chosen is None:
        chosen = names.index("track") if "track" in names and not task.default_camera_config else -1
    if chosen not in range(-1, len(names)):
        raise ConfigError(f"camera_id must be from -1 to {len(names) - 1}, got {chosen!r}.")
    if chosen >= 0:
        view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, chosen
    for key, value in (task.default_camera_config or {}).items():
        if not hasattr(view, key):
            raise ConfigError(f"default_camera_config has no key {key}.{did_you_mean(key, dir(view))}")
        setattr(view, key, value)
    return view


@functools.cache
def _gl_platform() -> Any:
    """The first of MuJoCo's OpenGL modules that can make a context."""
    failures = []
    for platform in _platforms():
        users_choice, was_loaded = os.environ.get("PYOPENGL_PLATFORM"), "OpenGL" in sys.modules
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error" if platform == "glfw" else "default")  # GLFW only warns
                module = importlib.import_module(f"mujoco.{platform}")
                context = module.GLContext(1, 1)
                context.make_current()
                context.free()
        except Exception as error:  # a missing driver surfaces as almost any kind of exception
            failures.append(f"{platform}: {error}")
            # PyOpenGL binds to one platform when it is imported, so the next attempt needs a fresh copy.
            if users_choice is None:
                os.environ.pop("PYOPENGL_PLATFORM", None)
            if not was_loaded:
                for loaded in [name for name in sys.modules if name.partition(".")[0] == "OpenGL"]:
                    del sys.modules[loaded]
        else:
            return module
    raise ConfigError(
        f"Rendering MuJoCo needs OpenGL, and none works here ({'; '.join(failures)}). On Debian or Ubuntu, "
        "run: apt install libegl1 libgl1-mesa-dri (or libosmesa6), and leave MUJOCO_GL unset."
    )


def _platforms() -> list[str]:
    chosen = os.environ.get("MUJOCO_GL", "").strip().lower()
    if chosen in ("egl", "osmesa", "glfw", "cgl"):
        return [chosen]
    if sys.platform != "linux":
        return ["cgl", "glfw"] if sys.platform == "darwin" else ["glfw"]
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return ["glfw", "egl", "osmesa"] if has_display else ["egl", "osmesa"]
