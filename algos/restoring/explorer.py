"""Go-Explore's first phase: go back to a cell, play at random from there, and keep what is new."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.actions import ActionScaler, ActionSpec
from ...core.env import Env, Seed
from ...core.errors import TrainingError
from ...core.memory import require_memory
from ...core.rollout.recording import step_limit
from ...core.seeding import branch
from ...core.tree import Tree, tree_items, tree_map
from .archive import Archive, Arrivals, best_of_each
from .cells import cell_values
from .demonstrations import Trajectory
from .gain import Gain, step_cost

_START = -1
"""The link of a level's first state. Any other is run × run_steps + the step within that run."""
_MEAN_HOLDS = (1, 2, 4, 8, 16)
_LEAST_STALLED_ROUNDS, _STALLED_RUNS_PER_CELL = 20, 10


@dataclass
class Level:
    """How the search of one level stands. Rounds are counted from its start."""

    number: int
    rounds: int = 0
    last_progress: int = 0
    best_gain: float = 0.0
    best_length: int = 0
    best_link: int = _START


class Explorer:
    """Searches one level at a time, with a run in each environment at every round.

    States are restored with their random streams, so a level's start and a list of actions repeat exactly. A
    run's actions follow from the seed and its number, so only the cell that it started from is stored.
    """

    def __init__(
        self,
        env: Env,
        names: Sequence[str],
        seed: Seed,
        *,
        run_steps: int,
        action_hold: float,
        max_cells: int,
    ) -> None:
        self.env, self.names, self.seed = env, names, seed
        self.run_steps, self.action_hold = run_steps, action_hold
        self.round_steps = run_steps * env.num_envs
        self.gain = Gain(0.0, step_limit(env))
        self.rewards_vary = False
        """Whether random play met rewards that a learner could follow by itself."""
        self.solved: list[Trajectory] = []
        self.steps = 0
        self.is_done = False
        self._scaler = ActionScaler(ActionSpec.of(env.action_space))
        self._everyone = torch.arange(env.num_envs)
        self._parents: list[np.ndarray]
        """For each round, the link of the cell that each run started from."""
        self._begin(0)
        self.state_bytes = sum(each.nbytes for _, each in tree_items(self._start))
        size = self.state_bytes * (max_cells + 3 * self.round_steps)
        require_memory(size, torch.device("cpu"), "Go-Explore's archive", "algo.max_cells or algo.run_steps")
        self.archive = Archive(self._start, max_cells, self.round_steps)

    @property
    def levels_explored(self) -> int:
        return self.level.number + (self.level.rounds > 0)

    @property
    def levels_solved(self) -> int:
        return len(self.solved) + (self.level.best_gain > 0)

    @property
    def level_steps(self) -> int:
        return self.level.rounds * self.round_steps

    @property
    def start(self) -> dict[str, Tensor]:
        """The level's first state, as one row of `Env.save_instances`."""
        state: dict[str, Tensor] = tree_map(torch.from_numpy, self._start["state"])
        return state

    def explore(self) -> None:
        """One round."""
        level, (count, run_steps) = self.level, (self.env.num_envs, self.run_steps)
        origins = self.archive.draw(count, self._rng("cells", level.rounds))
        arrivals, (reward, terminated, truncated) = self._play(origins, self._actions(level.rounds))
        length = origins["length"] + np.arange(1, run_steps + 1)[:, None]
        ended = terminated | truncated | (length >= self.gain.time_limit)
        endings = ended.cumsum(0)
        is_played = endings - ended == 0  # an environment that has ended is in another episode
        if not np.isfinite(reward).all() or not np.isfinite(arrivals["values"]).all():
            raise TrainingError(f"{self.env.name} returned a non-finite reward or {' or '.join(self.names)}.")
        if level.number == level.rounds == 0:
            self.gain = self.gain._replace(step_cost=step_cost(reward[is_played]))
            self.rewards_vary = np.mean(reward[is_played] == np.median(reward[is_played])) < 0.5
        gain = origins["gain"] + self.gain.of_step(reward, terminated, length).cumsum(0)
        runs = level.rounds * count + np.arange(count)
        link = runs * run_steps + np.arange(run_steps)[:, None]
        arrivals |= {"gain": gain.ravel(), "length": length.ravel(), "link": link.ravel()}
        self._parents.append(origins["link"])

        level.rounds += 1
        self.steps += self.round_steps
        rows = np.flatnonzero(endings == 0)
        is_progress = self.archive.add(arrivals, rows, rows % count)
        if self._note_best(arrivals, np.flatnonzero(is_played)) or is_progress:
            level.last_progress = level.rounds

    def is_level_over(self, allowance: float) -> bool:
        """Whether to go on to the next level.

        A level is over once nothing new turns up. One with a reward is also over if its find is about as good
        as those of earlier levels, or after `allowance` steps. So the first level goes on after its first
        reward, in case there is a larger one.
        """
        level = self.level
        runs_needed = _STALLED_RUNS_PER_CELL * len(self.archive)
        patience = max(level.last_progress, _LEAST_STALLED_ROUNDS, runs_needed / self.env.num_envs)
        if level.rounds - level.last_progress > patience:
            return True
        is_good = level.best_gain >= max((each.gain for each in self.solved), default=np.inf) / 2
        return level.best_gain > 0 and (is_good or self.level_steps >= allowance)

    def next_level(self) -> None:
        if self.level.best_gain > 0:
            self.solved.append(self._best_trajectory())
        self._begin(self.level.number + 1)
        self.archive.restart(self._start)

    def finish(self) -> None:
        """Keep what was found, and drop the rest, which checkpoints would carry for nothing."""
        if self.level.rounds:
            self.next_level()
        self.is_done = True

    def state_dict(self) -> dict[str, Any]:
        return {
            "level": dataclasses.asdict(self.level),
            "steps": self.steps,
            "is_done": self.is_done,
            "step_cost": self.gain.step_cost,
            "rewards_vary": bool(self.rewards_vary),
            "solved": [each._asdict() for each in self.solved],
            "start": tree_map(torch.from_numpy, self._start),
            "parents": torch.from_numpy(np.array(self._parents, np.int64)),
            "archive": self.archive.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.level = Level(**state["level"])
        self.gain = self.gain._replace(step_cost=state["step_cost"])
        self.steps, self.is_done = state["steps"], state["is_done"]
        self.rewards_vary = state["rewards_vary"]
        self.solved = [Trajectory(**tree_map(_owned, each)) for each in state["solved"]]
        self._start = tree_map(lambda each: each.numpy().copy(), state["start"])
        self._parents = list(state["parents"].numpy().copy())
        self.archive.load_state_dict(state["archive"])

    def _best_trajectory(self) -> Trajectory:
        link, parts = self.level.best_link, []
        while link != _START:
            run, step = divmod(link, self.run_steps)
            round_number, row = divmod(run, self.env.num_envs)
            parts.append(self._actions(round_number)[: step + 1, row])
            link = int(self._parents[round_number][row])
        return Trajectory(self.start, torch.cat(parts[::-1]), self.level.best_gain)

    def _begin(self, number: int) -> None:
        self.level = Level(number)
        self._parents = []
        first = tree_map(lambda each: each[:1].numpy(), self._save(self.env.reset(self._level_seed())))
        self._start = first | {"gain": np.zeros(1), "length": np.zeros(1, int), "link": np.full(1, _START)}

    def _play(self, origins: Arrivals, actions: Tensor) -> tuple[Arrivals, tuple[np.ndarray, ...]]:
        """The arrivals, flattened with time first, and the rewards and both flags, of shape (time, envs)."""
        env, saved, outcomes = self.env, [], []
        env.restore_instances(self._everyone, tree_map(torch.from_numpy, origins["state"]), with_rng=True)
        for action in actions.to(env.device):
            step = env.step(action)
            saved.append(self._save(step.obs))
            outcomes.append(tree_map(torch.clone, (step.reward, step.terminated, step.truncated)))
        env.check()
        arrivals = tree_map(lambda *each: torch.cat(each).numpy(), *saved)
        return arrivals, tree_map(lambda *each: torch.stack(each).cpu().numpy(), *outcomes)

    def _save(self, obs: Tree) -> dict[str, Any]:
        values = cell_values(self.names, obs, self.env.current_fields())
        return {"values": values, "state": self.env.save_instances(self._everyone)}

    def _note_best(self, arrivals: Arrivals, rows: np.ndarray) -> bool:
        """Keep the best of these arrivals if it beats the level's, and return whether it gained more."""
        level = self.level
        if not len(rows := rows[arrivals["gain"][rows] > 0]):
            return False
        best = rows[best_of_each(0 * rows, arrivals["gain"][rows], arrivals["length"][rows])[0]]
        gain, length, link = (arrivals[name][best].item() for name in ("gain", "length", "link"))
        gains_more: bool = gain > level.best_gain
        if (gain, -length) > (level.best_gain, -level.best_length):
            level.best_gain, level.best_length, level.best_link = gain, length, link
        return gains_more

    def _actions(self, round_number: int) -> Tensor:
        """Shape (time, envs, ...), as the environment takes them. Each is held for a geometric time."""
        rng, spec = self._rng("actions", round_number), self._scaler.spec
        steps, count = self.run_steps, self.env.num_envs
        shares = rng.random((steps, count, spec.size), np.float32)
        changes = rng.random((steps, count)) * (self.action_hold or rng.choice(_MEAN_HOLDS, count)) < 1
        drawn_at = np.maximum.accumulate(changes * np.arange(steps)[:, None])
        held = torch.from_numpy(shares[drawn_at, np.arange(count)]).flatten(0, 1)
        actions: Tensor = self._scaler(
            2 * held - 1 if spec.continuous else (held * self._scaler.choices).long()
        )
        return actions.unflatten(0, (steps, count))

    def _level_seed(self) -> Seed:
        return branch(self.seed, f"level {self.level.number}")

    def _rng(self, purpose: str, round_number: int) -> np.random.Generator:
        return np.random.default_rng(branch(self._level_seed(), f"{purpose} {round_number}"))


def _owned(value: Any) -> Any:
    """A checkpoint's tensors may be views of its file."""
    return value.clone() if isinstance(value, Tensor) else value
