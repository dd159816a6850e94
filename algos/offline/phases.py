"""Where a run stands between learning offline and fine-tuning online."""

from collections.abc import Callable, Mapping
from typing import Any

from ...core.replay import Replay


class Phases:
    """Replay is only made at the hand-over, since a run that stays offline should not need its memory.

    `make_replay` is told the number of updates made offline.
    """

    def __init__(self, make_replay: Callable[[int], Replay]) -> None:
        self._make_replay = make_replay
        self.handover: int | None = None
        """The number of updates after which the run went online."""
        self.returns: dict[str, float] = {}
        """What the policy earned then."""
        self.replay: Replay | None = None

    def hand_over(self, steps: int, returns: Mapping[str, float]) -> None:
        if self.replay is None:
            self.replay = self._make_replay(steps)
        self.handover, self.returns = steps, dict(returns)

    def state_dict(self) -> dict[str, Any]:
        replay = None if self.replay is None else self.replay.state_dict()
        return {"handover": self.handover, "returns": self.returns, "replay": replay}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.handover = state["handover"]
        self.returns = dict(state["returns"])
        if state["replay"] is not None:
            self.hand_over(state["handover"], state["returns"])
            assert self.replay is not None
            self.replay.load_state_dict(state["replay"])
