"""When a teacher is asked, and how many questions."""

import math
from dataclasses import dataclass

_LAST_ROUND = 0.75  # of the budget, so that the learner has time to use the last answers
_GROWTH_WITHOUT_A_BUDGET = 1.5


@dataclass(frozen=True)
class Rounds:
    """Spreads questions over a budget. Rounds are further apart as the policy settles.

    `budget` and `shortest_gap`, the least time between two rounds, are in environment steps.
    """

    budget: int | None
    usual_size: int
    shortest_gap: int

    def size(self, steps: int, unasked: int) -> int:
        """The questions of a round at `steps`: more than usual if too few rounds fit in the budget."""
        share = math.ceil(unasked / (1 + self._rounds_after(steps))) if self.budget else 0
        return min(unasked, max(self.usual_size, share))

    def next(self, steps: int, unasked: int) -> int:
        """When the round after the one at `steps` is due. Each gap is longer by the same factor."""
        if not self.budget or not unasked:
            return int(steps * _GROWTH_WITHOUT_A_BUDGET)
        rounds = min(math.ceil(unasked / self.usual_size), self._rounds_after(steps))
        return int(steps * (_LAST_ROUND * self.budget / steps) ** (1 / rounds)) if rounds else steps

    def _rounds_after(self, steps: int) -> int:
        return max(0, int(_LAST_ROUND * (self.budget or 0) - steps) // self.shortest_gap)
