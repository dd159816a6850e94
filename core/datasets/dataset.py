"""Transitions in memory, ready to be sampled."""

import copy
import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..actions import ActionSpec
from ..env import ACTION_MASK, Env, Field, observation_fields, require_fields
from ..settings import PositiveInt, checked
from ..spaces import observation_leaves
from ..transition import Transition
from ..tree import Tree, path_name, tree_from_items, tree_get, tree_map
from .diagnostics import diagnose
from .endings import without_dead_ends
from .fitting import fit
from .formats.arrays import python_steps
from .raw_steps import link
from .record import Record, chunks
from .references import mismatch
from .report import describe
from .resets import with_true_ends

_PER_STEP = ("action", "reward", "terminated", "truncated")


class Dataset:
    """Transitions in episode order, with each state stored once. Use `load_dataset` or `from_arrays`."""

    action: Tensor
    """As the environment takes it."""
    reward: Tensor
    """Float32; zeros unless `has_rewards`."""
    terminated: Tensor
    truncated: Tensor
    """The last transition of each episode has this or `terminated` set, never both."""
    episode_starts: Tensor
    """Int64: the first transition of each episode, and then the number of transitions."""
    returns: Tensor
    """Float32: the sum of each episode's rewards."""
    fields: Mapping[str, Field]

    def __init__(
        self,
        record: Record,
        observation_space: gym.Space[Any] | None = None,
        action_space: Any = None,
        max_episode_steps: int | None = None,
        *,
        v1_spaces: bool = False,
    ) -> None:
        """Takes `record` over, and may change its arrays. The arguments are those of `load_dataset`."""
        limit = checked("max_episode_steps", max_episode_steps, PositiveInt | None)
        self.has_inferred_observations = observation_space is None and record.origin.observation_space is None
        self.has_inferred_actions = action_space is None and record.origin.action_space is None
        record, self.observation_space, self.action_space = fit(
            with_true_ends(record, limit), observation_space, action_space, v1_spaces=v1_spaces
        )
        self.record = record = without_dead_ends(record)
        self.name, self.env_id = record.origin.name, record.origin.env_id
        self.reference_returns = record.origin.reference_returns
        self.has_rewards = record.reward is not None
        reward = np.zeros(len(record.rows), np.float32) if record.reward is None else record.reward
        starts = record.episode_starts()
        self.action, self.reward = torch.from_numpy(record.action), torch.from_numpy(reward)
        self.terminated, self.truncated = map(torch.from_numpy, (record.terminated, record.truncated))
        self.episode_starts = torch.from_numpy(starts)
        self.returns = torch.from_numpy(np.add.reduceat(reward, starts[:-1], dtype=np.float64)).float()
        self._rows, self._next_rows = map(torch.from_numpy, (record.rows, record.next_rows))
        self._states = tree_from_items((path, torch.from_numpy(each)) for path, each in record.states.items())

        from_obs = observation_fields(observation_leaves(self.observation_space))
        self._field_paths = {name: path for name, (path, _) in from_obs.items()}
        stored = {name: values for name, values in record.fields.items() if name not in from_obs}
        self._ignores_mask = _breaks_mask(record, ActionSpec.of(self.action_space))
        if self._ignores_mask:
            del stored[ACTION_MASK]
        self._field_values = {name: torch.from_numpy(values) for name, values in stored.items()}
        self.fields = {name: field for name, (_, field) in from_obs.items()} | {
            name: Field(record.origin.field_descriptions.get(name, "From the dataset"), values.shape[1:])
            for name, values in stored.items()
        }

    @classmethod
    def from_arrays(
        cls,
        observations: Tree,
        actions: ArrayLike,
        rewards: ArrayLike | None = None,
        terminated: ArrayLike | None = None,
        truncated: ArrayLike | None = None,
        next_observations: Tree = None,
        fields: Mapping[str, ArrayLike] | None = None,
        *,
        episodes: ArrayLike | None = None,
        observation_space: gym.Space[Any] | None = None,
        action_space: Any = None,
        max_episode_steps: int | None = None,
        trust_ends: bool = False,
        name: str = "the arrays",
    ) -> Self:
        """A dataset from copies of arrays or tensors that have a row for each step, in time order.

        Args:
            observations: An array, or dicts and tuples of them. Instead of `next_observations`, it may have
                one more row at the end of each episode, and so may `fields`.
            episodes: The episode of each step, if the flags do not tell.
            trust_ends: Go by the flags and `episodes` alone, even where the observations jump.
        """
        steps = {"action": actions, "reward": rewards, "terminated": terminated, "truncated": truncated}
        raw = python_steps(name, observations, next_observations, steps, fields or {}, episodes)
        raw.trusts_ends = checked("trust_ends", trust_ends, bool)
        return cls(link(raw), observation_space, action_space, max_episode_steps)

    def __len__(self) -> int:
        return len(self.reward)

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, {len(self):,} transitions, {len(self.returns):,} episodes)"

    @property
    def device(self) -> torch.device:
        return self.reward.device

    def read(self, index: Tensor, fields: Sequence[str] = ()) -> Transition:
        """The transitions at `index`, with the named fields. A CUDA graph can hold the call."""
        require_fields(fields, "This call", self.fields, self.name)
        if index.ndim != 1:
            flat = self.read(index.reshape(-1), fields)
            return flat.map(lambda values: values.reshape(*index.shape, *values.shape[1:]))
        obs, before = self._states_at(self._rows.index_select(0, index), fields)
        next_obs, after = self._states_at(self._next_rows.index_select(0, index), fields)
        steps = {name: getattr(self, name).index_select(0, index) for name in _PER_STEP}
        return Transition(obs=obs, next_obs=next_obs, fields=before, next_fields=after, **steps)

    def to(self, device: torch.device | str) -> Self:
        """The same data on `device`. This dataset stays where it is."""
        moved = copy.copy(self)
        for name in (
            *_PER_STEP,
            "episode_starts",
            "returns",
            "_rows",
            "_next_rows",
            "_states",
            "_field_values",
        ):
            setattr(moved, name, tree_map(lambda values: values.to(device), getattr(self, name)))
        return moved

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the transitions and fields, whatever file and format they came from."""
        record, digest = self.record, hashlib.sha256()
        finals = record.next_rows[record.terminated | record.truncated]
        named = {path_name(path): values for path, values in record.states.items()} | record.fields
        for name, values in sorted(named.items()):
            digest.update(f"{name}{values.shape[1:]}".encode())
            for rows in (record.rows, finals):
                for part in chunks(values, len(rows)):
                    digest.update(values.take(rows[part], axis=0).data)
        for steps in (record.action, record.reward, record.terminated, record.truncated):
            digest.update(b"" if steps is None else steps.data)
        return digest.hexdigest()[:16]

    @functools.cached_property
    def warnings(self) -> list[str]:
        """What reading had to change or assume, and anything in the data that looks wrong."""
        found = diagnose(self.record, self.observation_space, self.action_space, self.has_inferred_actions)
        unmasked = (
            f"Some logged actions are ones that {ACTION_MASK} forbids, so it is no rule, and is ignored."
        )
        return [*self.record.notes, *[unmasked] * self._ignores_mask, *found]

    def reference_mismatch(self, env: Env) -> str | None:
        """Why `reference_returns` say nothing about returns in `env`; None if they do, or there are none."""
        task = self.record.origin.reference_task
        if self.reference_returns is None or not task or (settings := mismatch(task, env)) is None:
            return None
        return (
            f"There is no normalised score, because the reference returns of {self.name} were measured with "
            f"other settings. For one, evaluate with {settings}."
        )

    def describe(self) -> str:
        """The spaces, episodes, returns, fields and warnings, as `scoutrl inspect` prints them."""
        spaces, returns = (self.observation_space, self.action_space), self.returns.numpy(force=True)
        return describe(self.record, spaces, returns, self.fields, self.fingerprint, self.warnings)

    def _states_at(self, rows: Tensor, names: Sequence[str]) -> tuple[Tree, dict[str, Tensor]]:
        obs, fields = tree_map(lambda values: values.index_select(0, rows), self._states), {}
        for name in names:
            if name in self._field_paths:
                fields[name] = tree_get(obs, self._field_paths[name]).float()
            else:
                fields[name] = self._field_values[name].index_select(0, rows)
        return obs, fields


def _breaks_mask(record: Record, spec: ActionSpec) -> bool:
    """Some tasks, such as Taxi, only advise with their mask, and let an agent take any action."""
    masks = record.fields.get(ACTION_MASK)
    if masks is None or spec.continuous or masks[0].size != sum(spec.sizes):
        return False
    first_columns = np.cumsum((0, *spec.sizes[:-1])) - spec.starts
    columns = record.action.reshape(len(record.action), -1) + first_columns
    return bool((masks.reshape(len(masks), -1)[record.rows[:, None], columns] <= 0).any())
