"""The backward algorithm (Salimans and Chen, 2018): start near a demonstration's end, then ever earlier."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.env import Env, Seed, Step
from ...core.env_wrapper import EnvWrapper
from ...core.rollout.episodes import EpisodeTotals
from ...core.seeding import integer_seed
from ...core.tree import Tree, tree_map
from .demonstrations import Demonstrations
from .gain import Gain

_ORDINARY_SHARE = 8  # one environment in this many is never restored, and measures the return
_FIRST_REACH, _GROWTH, _SHRINKAGE = 4.0, 1.2, 1.06  # reach stands still where about a quarter succeed
_MOST_REACH = 4  # in lengths of the demonstration, which then counts as learned
_SPARE_STEPS = 16
_NONE = -1


class BackwardStarts(EnvWrapper):
    """`env`, with episodes that begin in states of demonstrations, once it has been given some.

    An attempt starts within its demonstration's `reach` of the end. It succeeds if it gains half of what
    the demonstration still would, and is truncated at twice the demonstration's remaining steps. Successes
    lengthen the reach and failures shorten it. Once that is well past the demonstration's start, an
    ordinary episode takes its turn.

    Args:
        fields: The fields that are read from each step.
    """

    def __init__(self, env: Env, fields: Sequence[str], seed: Seed) -> None:
        super().__init__(env)
        self._fields, self._seed = fields, integer_seed(seed)
        self._ordinary = max(1, env.num_envs // _ORDINARY_SHARE)
        self.ordinary_episodes = EpisodeTotals(self._ordinary, torch.device("cpu"))
        self.demonstrations: Demonstrations | None = None
        self._gain = Gain(0.0, 0)
        self.reach = np.zeros(0)
        self.counts = np.zeros(3, np.int64)
        """How many times starts were drawn; and the attempts and their successes since `take_metrics`."""
        self.source = np.full(env.num_envs, _NONE)
        """Each environment's demonstration."""
        self.length = np.zeros(env.num_envs, np.int64)
        self.cut_at = np.zeros(env.num_envs, np.int64)
        self.lacking = np.zeros(env.num_envs)
        """The gain that each attempt still needs."""

    def follow(self, demonstrations: Demonstrations, gain: Gain) -> None:
        self.demonstrations, self._gain = demonstrations, gain
        self.reach = np.full(len(demonstrations.lengths), _FIRST_REACH)

    def reset(self, seed: Seed | None = None) -> Tree:
        obs = super().reset(seed)
        self.source[:] = _NONE
        self.ordinary_episodes.restart()
        return self._start(np.ones(self.num_envs, bool), np.zeros(self.num_envs, bool), obs)

    def step(self, actions: Tensor) -> Step:
        step = self.env.step(actions)
        reward, terminated, truncated = (
            each.cpu().numpy() for each in (step.reward, step.terminated, step.truncated)
        )
        ended, is_attempt = terminated | truncated, self.source != _NONE
        measured = slice(self._ordinary)
        self.ordinary_episodes.add(*(torch.from_numpy(each[None, measured]) for each in (reward, ended)))
        if self.demonstrations is None:
            return step
        self.length += 1
        self.lacking -= self._gain.of_step(reward, terminated, self.length)
        is_cut = is_attempt & ~ended & (self.length >= self.cut_at)
        if not (is_over := ended | is_cut).any():
            return step
        self._judge(np.flatnonzero(is_over & is_attempt))
        fields = {name: step.fields[name].clone() for name in self._fields}  # before the states are replaced
        obs = self._start(is_over, is_cut, step.obs)
        is_truncated = torch.from_numpy(truncated | is_cut).to(self.device)
        return dataclasses.replace(step, obs=obs, truncated=is_truncated, fields=fields)

    def take_metrics(self) -> dict[str, float]:
        metrics = self.ordinary_episodes.take() | self.env.take_metrics()
        if self.demonstrations is not None:
            _, attempts, successes = self.counts.tolist()
            self.counts[1:] = 0
            metrics["backward/reach"] = float(np.minimum(self.reach / self._lengths, 1).mean())
            metrics["backward/restored_share"] = float((self.source != _NONE).mean())
            metrics |= {"backward/success_rate": successes / attempts} if attempts else {}
        return metrics

    def state_dict(self) -> dict[str, Any]:
        arrays = {name: torch.tensor(getattr(self, name)) for name in _ARRAYS}
        return arrays | {
            "env": self.env.state_dict(),
            "episodes": self.ordinary_episodes.state_dict(),
            "demonstrations": self.demonstrations and self.demonstrations._asdict(),
            "gain": self._gain._asdict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> Tree:
        vars(self).update({name: state[name].numpy().copy() for name in _ARRAYS})
        self.ordinary_episodes.load_state_dict(state["episodes"])
        saved, self._gain = state["demonstrations"], Gain(**state["gain"])
        self.demonstrations = saved and Demonstrations(**tree_map(torch.clone, saved))
        return self.env.load_state_dict(state["env"])

    @property
    def _lengths(self) -> np.ndarray:
        assert self.demonstrations is not None
        return self.demonstrations.lengths.numpy()

    def _judge(self, rows: np.ndarray) -> None:
        succeeded = self.lacking[rows] <= 0
        self.counts[1:] += len(rows), succeeded.sum()
        np.multiply.at(self.reach, self.source[rows], np.where(succeeded, _GROWTH, 1 / _SHRINKAGE))
        np.clip(self.reach, 1, _MOST_REACH * self._lengths, self.reach)

    def _start(self, is_over: np.ndarray, is_cut: np.ndarray, obs: Tree) -> Tree:
        """Choose how these environments go on, and return the observations, which were `obs`."""
        demonstrations, rows = self.demonstrations, self._ordinary + np.flatnonzero(is_over[self._ordinary :])
        if demonstrations is None or not len(rows):
            return obs
        self.counts[0] += 1
        rng = np.random.default_rng([self._seed, self.counts[0]])
        source = rng.integers(len(self.reach), size=len(rows))
        lengths, reach = self._lengths[source], self.reach[source]
        left = np.minimum(np.ceil(reach * rng.uniform(0.5, 1, len(rows))).astype(np.int64), lengths)
        # Only an episode that the task has ended is followed by one of the task's own.
        is_restored = (reach < _MOST_REACH * lengths) | is_cut[rows]
        self.source[rows] = np.where(is_restored, source, _NONE)
        steps = self._lengths.cumsum()[source] - left
        self.length[rows] = lengths - left
        self.cut_at[rows] = lengths + left + _SPARE_STEPS
        self.lacking[rows] = demonstrations.gain_to_come.numpy()[steps] / 2
        if not is_restored.any():
            return obs
        chosen = torch.from_numpy(steps[is_restored])
        states = {name: values.index_select(0, chosen) for name, values in demonstrations.states.items()}
        return self.env.restore_instances(torch.from_numpy(rows[is_restored]), states, with_rng=False)


_ARRAYS = ("reach", "counts", "source", "length", "cut_at", "lacking")
