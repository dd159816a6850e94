"""Finding and reading a saved policy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from torch import nn

from ..core.errors import ConfigError
from ..core.files import PathLike
from ..core.policy import Policy
from ..core.policy.residual import read_policy
from ..core.run.directory import RunDirectory
from .qd.policy_archive import is_archive, load_archive
from .residual_base.controllers import stored_controller
from .sb3.agents import load_sb3_agent
from .sb3.archive import is_sb3_archive, refuse_near_miss


def load_policy(
    path: PathLike,
    *,
    encoder: nn.Module | None = None,
    near: ArrayLike | None = None,
    base: Callable[..., Any] | None = None,
) -> Policy:
    """The policy in a file, a run directory or a Stable-Baselines3 archive, on the CPU.

    A policy that was trained with your own encoder needs a new one of that kind to load into. For the
    run of a population method, `near` picks the policy that came closest to that place instead of the best.
    A residual policy on a Python controller needs that as `base`.
    """
    file = Path(path).expanduser()
    if near is not None:
        if encoder is not None:
            raise ConfigError("Evolved policies have no encoder. Give near= or encoder=, not both.")
        return load_archive(file).nearest(near)
    if file.is_file() and is_archive(file):
        return load_archive(file).best()
    refuse_near_miss(file)
    if file.is_dir():
        return read_policy(RunDirectory(file).policy_file, encoder, base)
    if not is_sb3_archive(file):
        return read_policy(file, encoder, base)
    for key, value in {"encoder": encoder, "base": base}.items():
        if value is not None:
            raise ConfigError(f"{file} is a Stable-Baselines3 agent, which takes no {key}. Leave {key}= out.")
    return load_sb3_agent(file)


def load_with_controller(
    path: PathLike, *, encoder: nn.Module | None = None, near: ArrayLike | None = None
) -> Policy:
    """`load_policy`, where a residual policy gets the controller that its run names.

    That imports the controller's module, which `load_policy` itself never does.
    """
    return load_policy(path, encoder=encoder, near=near, base=stored_controller(Path(path).expanduser()))
