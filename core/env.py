"""The protocol that every environment backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from .errors import ConfigError, did_you_mean
from .in_place import InPlaceRollout
from .normalizers import Moments, NormalizerSpec
from .spaces import Leaf
from .tree import Path, Tree, path_name

Seed: TypeAlias = int | np.random.SeedSequence
Infos: TypeAlias = Sequence[Mapping[str, Any]]
ACTION_MASK = "action_mask"
"""The field that an environment with action masks has: 1 for each legal choice."""
PRIVILEGE = "privilege"
"""The field that an environment with privileged actions has: their present strength, which falls to 0."""


CLOCKS = frozenset({"step_count", "time"})
"""The fields that only count time, and so say nothing of the state."""


def legal_actions(fields: Mapping[str, Tensor]) -> Tensor | None:
    """The action mask among field values, as bools; None if there is none."""
    return fields[ACTION_MASK] > 0 if ACTION_MASK in fields else None


@dataclass(frozen=True)
class Field:
    """A quantity that a person would talk about, such as `x_velocity` or `door_is_open`."""

    description: str
    """One line, with the unit."""
    shape: tuple[int, ...] = ()
    """The shape for one environment."""


def require_fields(names: Iterable[str], reader: str, known: Collection[str], owner: str) -> None:
    """Refuse a name that is not among the `known` fields of `owner`."""
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or f" It has: {', '.join(known) or 'none'}."
            raise ConfigError(f"{reader} asks for the field {name!r}, which {owner} lacks.{hint}")


def observation_fields(leaves: Iterable[Leaf]) -> dict[str, tuple[Path, Field]]:
    """A field for each array of an observation: `obs`, `goal`, `arm_angle` (nested), `obs_0` (in a tuple)."""
    fields: dict[str, tuple[Path, Field]] = {}
    for leaf in leaves:
        parts = leaf.path if leaf.path and isinstance(leaf.path[0], str) else ("obs", *leaf.path)
        description = path_name(leaf.path) if leaf.path else "The observation"
        fields.setdefault("_".join(map(str, parts)), (leaf.path, Field(description, leaf.shape)))
    fields.pop(ACTION_MASK, None)  # learners take a field of this name for a checked, flat mask
    return fields


class FieldValues(Mapping[str, Tensor]):
    """Float32 field values of shape (num_envs, *field.shape), each computed when it is read."""

    def __init__(self, fields: Mapping[str, Field], compute: Callable[[str], Tensor]) -> None:
        self._fields = fields
        self._compute = compute

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._fields:
            raise KeyError(f"There is no field named {name!r}.{did_you_mean(name, self._fields)}")
        return self._compute(name)

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)


class TrueStep(NamedTuple):
    """A step as the task itself saw it, beneath reward and life wrappers. Each has shape (num_envs,)."""

    reward: Tensor
    ended: Tensor
    length: Tensor
    """How many of the task's steps it took."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """The result of one step of every environment. It stays valid until the next step."""

    obs: Tree
    """What to act on next: the first observation of a new episode where one has just ended."""
    reward: Tensor
    """Float32, shape (num_envs,)."""
    terminated: Tensor
    truncated: Tensor
    """The episode was cut short. Never true together with `terminated`."""
    final_obs: Tree
    """The true successor, in every row: it equals `obs` where the episode goes on."""
    fields: Mapping[str, Tensor]
    """The named fields of the true successor."""
    action_mask: Tensor | None = None
    """Which actions are legal in `obs`; None where the environment has no masks."""
    beneath_wrappers: TrueStep | None = None
    """None where no wrapper can have changed the reward or the ending."""

    @property
    def true(self) -> TrueStep:
        """What reported returns and lengths are made of."""
        ended = self.terminated | self.truncated
        return self.beneath_wrappers or TrueStep(self.reward, ended, torch.ones_like(self.reward))


class Env(ABC):
    """A batch of environments that step together and reset within the step.

    Tensors have a leading batch axis and live on `device`. Environments reuse them: copy what you keep.
    """

    name: str
    task_id: str | None = None
    """The id of the well-known task that it is, where `name` may say something else."""
    source: Any = None
    """What `make` was given, so that evaluation can build another."""
    origin: Any = None
    """For an adopted vector environment, which has no `source`: the code that it is made of."""
    backend: str
    num_envs: int
    device: torch.device
    observation_space: gym.Space[Any]
    """The space of one environment, as is `action_space`."""
    action_space: gym.Space[Any]
    fields: Mapping[str, Field]
    env_kwargs: Mapping[str, Any]
    max_episode_steps: int | None
    render_fps: float = 30.0
    capturable: bool = False
    """Whether `step` and field reads stay on the device, so that a CUDA graph can hold them."""
    goal_conditioned: bool = False
    """Whether `compute_reward` and `compute_terminated` can judge any pair of goals."""
    goals_need_info: bool = False
    """Whether those two read the step's `info`, which `step_infos` gives."""
    is_minigrid: bool = False
    """Whether the task is a MiniGrid level, in whatever form its observations come."""
    has_true_steps: bool = False
    """Whether wrappers may change rewards or endings, so that each step has `beneath_wrappers`."""
    normalizers: tuple[NormalizerSpec, ...] = ()
    """Its normalising wrappers, from the inside out."""
    can_restore: bool = False
    """Whether `save_instances` and `restore_instances` work."""
    privileged_action: Tensor | None = None
    """Where a learner writes further actions for the next step, shape (num_envs, size). A step clears it.

    They are no part of `action_space`, so whatever does not know of them plays without.
    """
    machine: str | None = None
    """The definition of the reward machine whose state its observations show."""
    turn_steps: int = 0
    """The length of the turns of Adversarial Surprise, where its observations show them."""
    shows_previous_step: bool = False
    """Whether its observations hold the previous action and reward."""
    was_borrowed: bool = False
    """Whether something else, such as an evaluation, has ended the episodes that its owner had under way."""

    @abstractmethod
    def reset(self, seed: Seed | None = None) -> Tree:
        """Start a new episode everywhere. Without a seed, the random streams carry on."""

    @abstractmethod
    def step(self, actions: Tensor) -> Step:
        """Apply one action, in the units of `action_space`, to each environment."""

    @abstractmethod
    def current_fields(self) -> Mapping[str, Tensor]:
        """The fields of the states that will be acted on next, so after any reset."""

    @abstractmethod
    def render(self, index: int = 0) -> np.ndarray:
        """An image of one environment: uint8, shape (height, width, 3)."""

    def in_place_rollout(self, steps: int, fields: Sequence[str]) -> InPlaceRollout | None:
        """Room for a rollout that the environment's own kernel fills, if it has one."""
        return None

    def current_action_mask(self) -> Tensor | None:
        """Bool, shape (num_envs, choices): the legal actions now; None where there are no masks.

        The choices of a MultiDiscrete action stand one part after another.
        """
        return legal_actions(self.current_fields()) if ACTION_MASK in self.fields else None

    def check(self) -> None:  # noqa: B027 (most backends raise at once)
        """Raise a fault that `step` could only note, because it ran inside a CUDA graph."""

    def compute_reward(
        self, achieved_goal: Tensor, desired_goal: Tensor, infos: Infos | None = None
    ) -> Tensor:
        """The reward for each row of two batches of goals. `infos` has the `info` of each row's step."""
        raise NotImplementedError(f"{self.name} has no compute_reward.")

    def compute_terminated(
        self, achieved_goal: Tensor, desired_goal: Tensor, infos: Infos | None = None
    ) -> Tensor:
        """Whether the episode would end, for each row of two batches of goals."""
        raise NotImplementedError(f"{self.name} has no compute_terminated.")

    def step_infos(self) -> Infos:
        """A copy of each environment's `info` from the latest step, if `goals_need_info`."""
        raise NotImplementedError(f"{self.name} keeps no info.")

    def wrapper_moments(self) -> list[Moments]:
        """The statistics of each of `normalizers`, pooled over the batch."""
        return []

    def set_wrapper_moments(self, moments: Sequence[Moments], frozen: bool) -> None:  # noqa: B027 (most have none)
        """Give every copy of `normalizers` these statistics. `frozen` keeps steps from changing them."""

    def take_metrics(self) -> dict[str, float]:
        """What the task itself logs, such as the means of its reward's terms since the last call."""
        return {}

    def finish_curricula(self) -> None:  # noqa: B027 (most have none)
        """Draw later episodes from the last level of every curriculum, as evaluations do."""

    def state_dict(self) -> dict[str, Any] | None:
        """Copies, as tensors and plain values, of all that decides the future; None if that is unknown."""
        return None

    def load_state_dict(self, state: Mapping[str, Any]) -> Tree:
        """Restore a `state_dict` in place, and return the observations to act on next."""
        raise NotImplementedError(f"The {self.backend} backend cannot restore its state.")

    def save_instances(self, indices: Tensor) -> dict[str, Tensor]:
        """Copies of all that decides the future of some environments: CPU tensors, with a row for each index.

        `indices` is int64, on the CPU.
        """
        raise NotImplementedError(f"The {self.backend} backend cannot save single environments.")

    def restore_instances(self, indices: Tensor, saved: Mapping[str, Tensor], *, with_rng: bool) -> Tree:
        """Put rows of `save_instances` into these environments, and return the observations of the batch.

        The rows may come from any place in any batch of the same task. With `with_rng`, the same actions
        repeat the same steps exactly; without it, each environment keeps its own random stream. The latest
        `Step` changes only in its `obs`, and perhaps its `fields`.
        """
        raise NotImplementedError(f"The {self.backend} backend cannot restore single environments.")

    def allow_graphs(self, allowed: bool) -> None:  # noqa: B027 (few backends have any)
        """Say whether the backend may record CUDA graphs of its own."""

    def close(self) -> None:  # noqa: B027 (most backends hold nothing to release)
        """Release workers and renderers. Safe to call twice."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
