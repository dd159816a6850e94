"""Lets Gymnasium-Robotics 1.4 start on MuJoCo 4, whose enum members no longer equal NumPy's integers.

Its `mujoco_utils` asserts `model.jnt_type[joint] in (mjJNT_HINGE, mjJNT_SLIDE)`, which stops Fetch, Shadow
Hand and Kitchen. That one module gets a copy of `mujoco` in which the joint types are plain integers.
"""

import importlib
import sys
from types import ModuleType, SimpleNamespace


def patch_robotics() -> bool:
    """Patch the package if it has been imported, and return whether this call did so."""
    if "gymnasium_robotics" not in sys.modules:
        return False
    names = vars(importlib.import_module("gymnasium_robotics.utils.mujoco_utils"))
    if not isinstance(mujoco := names.get("mujoco"), ModuleType):
        return False
    joint_types = {name: int(member) for name, member in mujoco.mjtJoint.__members__.items()}
    names["mujoco"] = SimpleNamespace(**vars(mujoco) | {"mjtJoint": SimpleNamespace(**joint_types)})
    return True
