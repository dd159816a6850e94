"""What learned rewards share: a model that scores, and that can be saved."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from ...core.errors import ConfigError
from ...core.files import PathLike, save_tensors
from ...core.nn.networks import seeded_initialization
from ...core.nn.optim import Adam
from ...core.reward import Reward, RewardContext, field_names
from ...core.seeding import branch, make_generator
from ...core.settings import Positive, Widths, checked
from ...core.transition import Transition
from ..common.inputs import stored_fields
from .models import RewardModel

FORMAT_VERSION = 1


class ModelReward(Reward):
    """A reward that is a `RewardModel`'s. It replaces the task's unless `task_weight` is given."""

    task_weight = 0.0
    capturable = True
    model: Any

    def score(self, batch: Transition) -> Tensor:
        return self.model.reward(batch)

    def save(self, path: PathLike) -> None:
        """Write the model as it stands, for `load_reward`."""
        state = self.model.state_dict() if hasattr(self, "model") else {}
        require_learned(state, f"The reward {self.name}")
        save_tensors(Path(path).expanduser(), "reward", FORMAT_VERSION, {"state": state})


def require_learned(state: Mapping[str, Any], subject: str) -> None:
    """An ensemble's `scale` is 0 until it is first fitted."""
    if not state or ("scale" in state and not state["scale"].any()):
        raise ConfigError(f"{subject} has learned nothing yet. Train an agent with it first, or for longer.")


class LearnedReward(ModelReward):
    """Subclasses write `build` and `update`."""

    def __init__(self, weight: float, fields: Sequence[str], hidden: Sequence[int], lr: float) -> None:
        super().__init__(weight)
        self.names = field_names(fields)
        self.fields = stored_fields(self.names)
        self.hidden: tuple[int, ...] = checked("reward.hidden", hidden, Widths)
        self.lr: float = checked("reward.lr", lr, Positive)

    def bind(self, context: RewardContext) -> None:
        super().bind(context)
        with seeded_initialization(branch(context.seed, "networks")):
            self.model = self.build(context).to(context.device)
        self.optimizer = Adam(self.model.parameters(), self.lr, max_grad_norm=10.0)
        self.generator = make_generator(branch(context.seed, "batches"))

    def build(self, context: RewardContext) -> RewardModel:
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"fields": self.names}


def updates_due(written: int, rollout: Transition, steps_for_each: int, most: int) -> int:
    """For a rollout that has brought the time steps seen to `written`."""
    length, envs = rollout.reward.shape
    return min(most, written * envs // steps_for_each - (written - length) * envs // steps_for_each)
