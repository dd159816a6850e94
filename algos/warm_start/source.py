"""Reading what `init_from` names."""

import copy
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from ...core.errors import ConfigError
from ...core.policy import Policy
from ...core.run.directory import RunDirectory
from ..loading import load_with_controller
from ..training.origin import Elite, weights_digest


@dataclass(frozen=True)
class Source:
    policy: Policy
    algo: Mapping[str, Any] = field(default_factory=dict)
    """The name and the settings of the algorithm that trained it, where they are known."""
    parts: Mapping[str, Any] = field(default_factory=dict)
    """The states of that agent's attributes, such as its critics."""

    def digest(self) -> str:
        return weights_digest(self.policy.state_dict().values())


def read_source(init_from: Any, encoder: nn.Module | None) -> Source:
    """`encoder` is that of the new agent. A stored policy needs one of its own kind to be read into."""
    if isinstance(init_from, str | os.PathLike):
        return _read_path(Path(init_from).expanduser(), encoder)
    if isinstance(init_from, Elite):
        return Source(load_with_controller(init_from.archive, near=init_from.near))
    if isinstance(init_from, Policy):
        return Source(copy.deepcopy(init_from))
    if hasattr(init_from, "checkpoint_state"):  # one of our learners
        parts = {
            name: each.state_dict() for name, each in vars(init_from).items() if isinstance(each, nn.Module)
        }
        return Source(copy.deepcopy(init_from.policy), init_from.settings()["algo"], parts)
    if hasattr(init_from, "get_vec_normalize_env"):  # one of Stable-Baselines3's
        with tempfile.TemporaryDirectory() as folder:
            init_from.save(Path(folder, "agent.zip"))
            if statistics := init_from.get_vec_normalize_env():
                statistics.save(Path(folder, "agent_vecnormalize.pkl"))
            return _read_path(Path(folder, "agent.zip"), encoder)
    raise ConfigError(
        "init_from must be a run directory, a policy file, a Stable-Baselines3 agent, a Policy or an agent, "
        f"got {init_from!r:.80}."
    )


def _read_path(path: Path, encoder: nn.Module | None) -> Source:
    run = RunDirectory.of(path)
    policy = load_with_controller(path, encoder=encoder)
    is_of_run = run.is_own_policy(path) and run.checkpoint_file.exists()
    if not is_of_run:
        return Source(policy)
    return Source(policy, run.read_config()["algo"], run.read_checkpoint()["parts"] if path.is_dir() else {})
