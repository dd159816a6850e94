"""Finding and reading a saved policy."""

from pathlib import Path

from torch import nn

from ..core.files import PathLike
from ..core.policy import Policy
from ..core.run_directory import RunDirectory


def load_policy(path: PathLike, *, encoder: nn.Module | None = None) -> Policy:
    """The policy in a file or a run directory, on the CPU.

    A policy that was trained with your own encoder needs a new one of that kind to load into.
    """
    file = Path(path).expanduser()
    return Policy.load(RunDirectory(file).policy_file if file.is_dir() else file, encoder)
