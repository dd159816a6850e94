"""What the speed suite measures, and the clock that times it."""

import sys
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

TURN = "steps a second in this turn: "


@dataclass(frozen=True, kw_only=True)
class Workload:
    """What the speed suite measures, in terms that every library is given alike."""

    kind: Literal["step", "train", "solve", "start"]
    env: str
    peers: Sequence[str] = ()
    num_envs: int | None = None
    """None takes the preset's number, and its settings."""
    algo: str = "ppo"
    settings: dict[str, Any] = field(default_factory=dict)
    steps: int = 10**9
    target: float | None = None
    """The clock stops when the training return reaches it, on average over the latest `window` episodes."""
    window: int = 100
    seeds: Sequence[int] = (0, 1, 2)
    """Scout RL's seeds, where there is a target. A peer gets the first."""
    peer_on_our_envs: bool = False
    """Whether Scout RL supplies only the environments, to Stable-Baselines3's learner."""
    peer_defaults: bool = False
    """Whether a peer runs with its own default settings and one environment."""
    patience: float = 10
    """A peer that has not reached the target after this many times Scout RL's time is stopped."""
    device: str = "cpu"


@dataclass(frozen=True, kw_only=True)
class Trial:
    workload: Workload
    library: str
    seconds: float
    """How long to measure; for a workload with a target, when to give up, from the process's start."""
    seed: int = 0
    takes_turns: bool = False
    """Whether it then waits for another turn of `seconds`. `trial.take_turns` is the other side."""


class Meter:
    """Told of each finished update, it keeps the time and says when to stop."""

    def __init__(self, trial: Trial, spawned: float) -> None:
        self.trial, self.spawned = trial, spawned
        # On a GPU the second update records graphs, and JAX may compile again in its second.
        self._warm_up = 2 if trial.workload.device == "cuda" or trial.library in ("sbx", "navix") else 1
        # SAC's speed counts from its first update, which by Stable-Baselines3's default follows 100 steps.
        uses_defaults = trial.workload.peer_defaults and trial.library != "scoutrl"
        self._random_steps = 100 if uses_defaults else trial.workload.settings.get("warmup_steps", -1)
        self._estimates: deque[tuple[float, float]] = deque()
        self._total = self._episodes = 0.0
        self._warm: tuple[int, float] | None = None
        self.result: dict[str, Any] = {}

    def update(self, steps: int, row: Mapping[str, float]) -> bool:
        """`row` holds the estimate of the training return, if there is one yet."""
        now, target = time.time(), self.trial.workload.target
        is_judged = target is not None and self._note_return(row)
        if steps <= self._random_steps:
            return False
        self.result.setdefault("startup_seconds", now - self.spawned)
        self.result |= {"steps": steps, "seconds": now - self.spawned}
        self._warm_up -= 1
        if self._warm is not None:
            self.result["steps_per_second"] = (steps - self._warm[0]) / (now - self._warm[1])
        elif self._warm_up <= 0:
            self._warm = steps, now
        if target is None and self.trial.takes_turns:
            return self._warm is not None and self._is_last_turn(steps, now - self._warm[1])
        if target is None:
            return self._warm is not None and now > self._warm[1] + self.trial.seconds
        self.result["solved"] = is_judged and self.result["return"] >= target
        return self.result["solved"] or now > self.spawned + self.trial.seconds

    def repeat(self, step: Callable[[], Any], steps_each: int) -> None:
        """Time a function that steps environments."""
        steps = 0
        while not self.update(steps, {}):
            deadline = time.time() + 0.1
            while time.time() < deadline:
                step()
                steps += steps_each

    def _is_last_turn(self, steps: int, seconds: float) -> bool:
        if 0 < seconds < self.trial.seconds:
            return False
        print(f"\n{TURN}{self.result.get('steps_per_second', 0)}", flush=True)
        is_last = not sys.stdin.readline()
        self._warm = steps, time.time()
        return is_last

    def _note_return(self, row: Mapping[str, float]) -> bool:
        """Keeps the fewest latest updates that span enough episodes. False until there are that many."""
        estimates, wanted = self._estimates, self.trial.workload.window
        if "episode_return" in row:
            estimates.append((row["episode_return"], row["episodes"]))
            self._episodes += row["episodes"]
            self._total += row["episode_return"]
        while estimates and self._episodes - estimates[0][1] >= wanted:
            estimate, episodes = estimates.popleft()
            self._total -= estimate
            self._episodes -= episodes
        # Updates count equally. Weighting them by their episodes would favour the times of short ones.
        self.result["return"] = self._total / len(estimates) if estimates else None
        return self._episodes >= wanted
