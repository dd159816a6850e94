"""A heuristic with learned weights: the reward that BARFI's policy is trained on."""

from torch import Tensor

from ...core.nn.networks import seeded_initialization
from ...core.reward import Reward, RewardContext
from ...core.seeding import branch
from ...core.transition import Transition
from ..combine import Combination
from .base import ModelReward
from .models import HeuristicWeights
from .saved_model import SavedModel

_HIDDEN = (16,)


class WeighedHeuristic(Combination, ModelReward):
    """It includes the task's reward. Its weights are trained by whoever holds it, unless they are `saved`."""

    name = "barfi"

    def __init__(self, heuristic: Reward, *, weight: float = 1.0, saved: SavedModel | None = None) -> None:
        super().__init__(heuristic, weight=weight)
        self.saved, self.task_weight = saved, 0.0

    def bind(self, context: RewardContext) -> None:
        super().bind(context)
        self.task_weight, self.stream = 0.0, "task"
        with seeded_initialization(branch(context.seed, "networks")):
            self.model = (
                self.saved.build(context) if self.saved else HeuristicWeights(context, (), _HIDDEN, 3)
            )

    def heuristic(self, batch: Transition) -> Tensor:
        return self._totals(batch)[0].detach()

    def score(self, batch: Transition) -> Tensor:
        constant, of_task, of_heuristic = self.model.weights(batch)
        return constant + of_task * batch.reward + of_heuristic * self.heuristic(batch)
