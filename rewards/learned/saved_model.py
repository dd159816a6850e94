"""Reading a learned reward's model from a file or a run."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from ...core.errors import ConfigError, StorageError
from ...core.files import PathLike, load_tensors
from ...core.nn.networks import seeded_initialization
from ...core.reward import RewardContext
from ...core.run.directory import RunDirectory
from ..common.inputs import stored_fields
from .base import FORMAT_VERSION, require_learned
from .models import MODELS, RewardModel

_DESCRIPTION = "_extra_state"


class SavedModel:
    """A model's state, from a file of `save` or from the checkpoint of a run that has one learned reward."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        try:
            if self.path.is_dir():
                state = _from_run(self.path)
            else:
                state = load_tensors(self.path, "reward", FORMAT_VERSION)["state"]
            self.model_class = MODELS[state[_DESCRIPTION]["reward_model"]]
            self.fields = stored_fields(state[_DESCRIPTION]["arguments"]["fields"])
        except (KeyError, TypeError) as error:
            raise StorageError(f"{self.path} is damaged: it does not describe a reward model.") from error
        require_learned(state, f"The reward in {self.path}")
        self.state: dict[str, Any] = {
            key: each.clone() if isinstance(each, Tensor) else each for key, each in state.items()
        }

    def settings(self) -> str:
        """A digest, so that a run refuses to resume with another model."""
        weights = (each.numpy().tobytes() for each in self.state.values() if isinstance(each, Tensor))
        return hashlib.sha256(b"".join(weights)).hexdigest()[:16]

    def build(self, context: RewardContext) -> RewardModel:
        with seeded_initialization(0):
            model = self.model_class(context, **self.state[_DESCRIPTION]["arguments"])
        try:
            if model.layout != self.state[_DESCRIPTION]["layout"]:
                raise RuntimeError("another layout")
            model.load_state_dict(self.state)
        except RuntimeError as error:
            raise ConfigError(
                f"The reward in {self.path} was learned for other spaces than {context.observation_space} "
                f"and {context.action_space}, or with other algo.frame_stack or algo.ignore_obs."
            ) from error
        return model.requires_grad_(False).to(context.device)


def _from_run(folder: Path) -> dict[str, Any]:
    found = []
    for state in RunDirectory(folder).read_checkpoint()["parts"].values():
        for key, value in state.items() if isinstance(state, Mapping) else ():
            if isinstance(value, dict) and "reward_model" in value:
                prefix = key.removesuffix(_DESCRIPTION)
                names = [name for name in state if name.startswith(prefix)]
                found.append({name.removeprefix(prefix): state[name] for name in names})
    if len(found) != 1:
        advice = " Save the one that you want with its `save` method." if found else ""
        raise ConfigError(f"The run in {folder} has {len(found) or 'no'} learned rewards.{advice}")
    return found[0]
