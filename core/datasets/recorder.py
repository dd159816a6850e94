"""Recording a batch of environments, and cutting the recording into whole episodes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..env import Env, Seed
from ..spaces import observation_leaves
from ..tree import Path, Tree, tree_items
from .growing import Columns
from .raw_steps import RawSteps
from .record import Origin


@dataclass(slots=True)
class _Episode:
    first_row: int
    length: int = 0
    """0 until it has ended."""
    final_row: int = 0
    terminated: bool = False


class Recorder:
    """A row for each environment at each step. The states that ended episodes are kept apart."""

    def __init__(
        self, env: Env, fields: Sequence[str], limit: int, kept_part: Callable[[Tree], Tree]
    ) -> None:
        """`limit` is where an episode is cut, and `kept_part` gives what is recorded of an observation."""
        self._kept_part = kept_part
        self.env, self.fields, self.limit = env, fields, limit
        self.episodes: list[_Episode] = []
        self._steps, self._finals = Columns(), Columns()
        self._rows = self._final_rows = 0

    @property
    def step_bytes(self) -> int:
        leaves = observation_leaves(self.env.observation_space)
        shapes = [self.env.action_space.shape or (), *(self.env.fields[name].shape for name in self.fields)]
        return sum(leaf.size * np.dtype(leaf.dtype).itemsize for leaf in leaves) + 4 * sum(
            map(math.prod, shapes)
        )

    def record(
        self, act: Callable[[Tree, np.ndarray], Tensor], budget: int, unit: str, seed: Seed
    ) -> Iterator[tuple[int, float | None]]:
        """Add `budget` episodes or steps. After each step, yields how many there are, and a recent return.

        The episodes kept are the first to *start*. The first to end would be the short ones.
        `act` is told which rows begin an episode.
        """
        env, count = self.env, self.env.num_envs
        obs, is_first = env.reset(seed), np.ones(count, bool)
        started: list[_Episode] = []
        playing: dict[int, _Episode] = {}
        ages, returns = np.zeros(count, int), np.zeros(count)
        kept = amount = recorded = 0
        while amount < budget:
            if not playing and not is_first.any():  # all were cut, and a batch cannot reset just one
                obs, is_first = env.reset(), np.ones(count, bool)
            ages[is_first], returns[is_first] = 0, 0
            for row in np.flatnonzero(is_first).tolist():
                started.append(_Episode(self._rows + row))
                playing[row] = started[-1]
            action = act(obs, is_first)
            self._append(self._steps, self._state(obs, env.current_fields()) | {("action",): action})
            step = env.step(action.to(env.device))
            self._append(self._steps, {("reward",): step.reward})
            self._rows, recorded = self._rows + count, recorded + len(playing)
            ages, returns = ages + 1, returns + step.reward.numpy(force=True)
            obs, terminated = step.obs, step.terminated.numpy(force=True)
            is_first = terminated | step.truncated.numpy(force=True)
            ended = [
                row for row in np.flatnonzero(is_first | (ages == self.limit)).tolist() if row in playing
            ]
            if ended:
                self._append(self._finals, self._state(step.final_obs, step.fields), ended)
            for row in ended:
                episode = playing.pop(row)
                episode.length, episode.terminated = int(ages[row]), bool(terminated[row])
                episode.final_row, self._final_rows = self._final_rows, self._final_rows + 1
            while amount < budget and kept < len(started) and started[kept].length:
                amount, kept = amount + (started[kept].length if unit == "steps" else 1), kept + 1
            yield recorded if unit == "steps" else amount, float(returns[ended].mean()) if ended else None
        self.episodes += started[:kept]

    def raw_steps(self, origin: Origin, order: np.ndarray) -> RawSteps:
        """The episodes, in this order."""
        episodes = [self.episodes[index] for index in order]
        lengths = np.array([episode.length for episode in episodes])
        ends = np.cumsum(lengths)
        ages = np.arange(ends[-1]) - np.repeat(ends - lengths, lengths)
        rows = np.repeat([episode.first_row for episode in episodes], lengths) + ages * self.env.num_envs
        state_rows, finals = np.insert(rows, ends, 0), [episode.final_row for episode in episodes]

        def states(root: str) -> dict[Path, np.ndarray]:
            arrays = {path: values[state_rows] for path, values in self._steps.under(root).items()}
            for path, values in self._finals.under(root).items():
                arrays[path][ends + np.arange(len(ends))] = values[finals]
            return arrays

        steps = {name: self._steps[name,].array()[rows] for name in ("action", "reward")}
        steps["terminated"], steps["truncated"] = np.zeros((2, ends[-1]), bool)
        steps["terminated"][ends - 1] = [episode.terminated for episode in episodes]
        fields = {str(path[0]): values for path, values in states("fields").items()}
        return RawSteps(origin=origin, obs=states("obs"), steps=steps, fields=fields, starts=ends - lengths)

    def _state(self, obs: Tree, fields: Mapping[str, Tensor]) -> dict[Path, Tensor]:
        state = {"obs": self._kept_part(obs), "fields": {name: fields[name] for name in self.fields}}
        return dict(tree_items(state))

    @staticmethod
    def _append(columns: Columns, tensors: Mapping[Path, Tensor], rows: list[int] | None = None) -> None:
        for key, tensor in tensors.items():
            values = tensor.numpy(force=True)
            columns.append(key, values if rows is None else values[rows])
