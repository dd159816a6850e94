"""Using a learned reward again, as it was."""

from ...core.errors import ConfigError
from ...core.files import PathLike
from ...core.reward import Reward, RewardContext
from .base import ModelReward
from .heuristic import WeighedHeuristic
from .models import ActionRewards, HeuristicWeights
from .saved_model import SavedModel


class SavedReward(ModelReward):
    name = "saved"

    def __init__(self, saved: SavedModel, weight: float) -> None:
        super().__init__(weight)
        self.saved, self.fields = saved, saved.fields
        self.task_weight = float(saved.model_class is ActionRewards)  # it was learned beside the task's

    def bind(self, context: RewardContext) -> None:
        super().bind(context)
        self.model = self.saved.build(context)


def load_reward(path: PathLike, *, weight: float = 1.0, heuristic: Reward | None = None) -> Reward:
    """A learned reward that learns no more.

    Args:
        path: A run directory, or a file from the reward's `save`.
        heuristic: For a run of BARFI, the heuristic that it weighed.
    """
    saved = SavedModel(path)
    if saved.model_class is HeuristicWeights and heuristic is None:
        raise ConfigError(
            f"{path} holds BARFI's weights, which need their heuristic: load_reward(path, heuristic=...), or "
            "reward.heuristic._target_=scoutrl.rewards.Program reward.heuristic.path=FILE."
        )
    if saved.model_class is not HeuristicWeights and heuristic is not None:
        raise ConfigError(f"heuristic= is only for a run of BARFI, which {path} is not.")
    if heuristic is None:
        return SavedReward(saved, weight)
    return WeighedHeuristic(heuristic, weight=weight, saved=saved)
