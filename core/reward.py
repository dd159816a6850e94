"""The one interface through which any reward reaches any learner."""

import dataclasses
import functools
import inspect
import logging
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from .env import Env, Field, Seed, observation_fields, require_fields
from .errors import ConfigError
from .run.arguments import RecordsArguments
from .run.directory import is_same_name
from .settings import checked
from .spaces import observation_leaves
from .transition import Transition
from .tree import Tree, tree_map

if TYPE_CHECKING:
    from .datasets import Dataset

logger = logging.getLogger("scoutrl")

_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
Stream: TypeAlias = Literal["task", "intrinsic"]


@dataclass(frozen=True, kw_only=True)
class RewardContext:
    """What a reward is told about the task and the learner before training."""

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    fields: Mapping[str, Field]
    num_envs: int
    max_episode_steps: int | None
    gamma: float
    device: torch.device
    seed: Seed
    """This reward's own branch of the run's seed."""
    render: Callable[[int], np.ndarray] | None = None
    """Draws one of the environments as it is now; None where there are only logged data."""
    render_fps: float = 30.0
    folder: Path | None = None
    """The run's directory, for files that the reward writes."""
    task_weight: float = 1.0
    """The weight of the environment's own reward."""
    is_rescaled: bool = False
    """Whether only bonuses stand beside the task's reward, and the learner divides by a running scale."""
    keeps_units: bool = True
    """False within a reward that multiplies or normalises its parts, which then cannot weight themselves."""
    stored: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The `settings` of the reward in the run that is being resumed. Read them with `stored_for`."""

    def stored_for(self, reward: "Reward") -> Mapping[str, Any]:
        """The settings of `reward` itself, which a newer default must not replace.

        A user's reward may pass its own context on to one that it holds.
        """
        records = [each for each in (self.stored, *self.stored.values()) if isinstance(each, Mapping)]
        matches = [each for each in records if is_same_name(each.get("name"), reward.name)]
        return matches[0] if len(matches) == 1 else {}

    @classmethod
    def of(cls, env: Env, gamma: float, seed: Seed) -> "RewardContext":
        return cls(
            observation_space=env.observation_space,
            action_space=env.action_space,
            fields=env.fields,
            num_envs=env.num_envs,
            max_episode_steps=env.max_episode_steps,
            gamma=gamma,
            device=env.device,
            seed=seed,
            render=env.render,
            render_fps=env.render_fps,
        )


class Reward(RecordsArguments, nn.Module):
    """A term that is added to the task's reward. Subclasses write `score`, and the rest as they need it.

    Whatever a subclass keeps in its attributes is checkpointed.
    """

    fields: tuple[str, ...] = ()
    """The named fields that it reads. Only these are stored with each transition."""
    stream: Stream = "task"
    """Which return it belongs to, for learners that estimate the two apart."""
    task_weight: float = 1.0
    """The weight of the environment's own reward beside this one, unless the user sets another."""
    capturable: bool = False
    """Whether `observe` and `score` use fixed shapes and stay on the device, as a CUDA graph requires."""

    unsaved: tuple[str, ...] = ()
    """Attributes that training does not depend on, and that checkpoints leave out."""

    is_bound = False

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        self.weight: float = checked("reward.weight", weight, float)

    @property
    def name(self) -> str:
        """What its term is called in the logs."""
        return _WORD_BOUNDARY.sub("_", type(self).__name__).lower().strip("_")

    @property
    def is_ready(self) -> bool:
        """False while it has nothing to go by, such as before its first labels."""
        return True

    @property
    def is_stationary(self) -> bool:
        """Whether an episode earns the same whenever it is played, as a population's fitness must."""
        return all(
            getattr(type(self), name) is getattr(Reward, name) for name in ("absorb", "update", "plan")
        )

    def wrap(self, env: Env) -> Env:
        """The environment to train in, for a reward that adds to observations or fields.

        It precedes `bind`.
        """
        return env

    def wrapped(self, env: Env) -> Env:
        """`env` within the wrappers of this reward, and of those that it holds."""
        for each in self.modules():
            env = each.wrap(env) if isinstance(each, Reward) else env
        return env

    def bind(self, context: RewardContext) -> None:
        """Check that the task suits this reward, and build its state. Overrides call this first."""
        require_fields(self.fields, "The reward", context.fields, "the environment")

    def plan(self, total_steps: int) -> None:
        """Be told the run's budget, at the start of each `learn`. It is called on nested rewards too."""

    def observe(self, step: Transition) -> Tree:
        """See one step of every environment, in time order, and return what `score` needs to know of it.

        Only rewards that depend on the episode so far need this. The result, tensors of shape
        (num_envs, ...), is stored with the step and comes back as `batch.note`.
        """
        return None

    def observe_rollout(self, rollout: Transition) -> Tree:
        """`observe` for steps of shape (time, envs), once they have all been taken.

        Native tasks are stepped without Python if the class that defines `observe` defines this too.
        """
        if type(self).observe is Reward.observe:
            return None
        steps = (rollout.map(operator.itemgetter(time)) for time in range(len(rollout.reward)))
        notes = [tree_map(torch.clone, self.observe(step)) for step in steps]
        return tree_map(lambda *each: torch.stack(each), *notes)

    @property
    def can_observe_later(self) -> bool:
        """Any other `observe` may look at the environment itself, for example to draw it."""
        return "observe_rollout" in vars(next(cls for cls in type(self).__mro__ if "observe" in vars(cls)))

    def forget_episodes(self) -> None:
        """Clear what `observe` remembers: a run is resuming without its environments' state."""

    def absorb(self, rollout: Transition) -> None:
        """Take new experience of shape (time, envs) into counts and statistics, before it is scored."""

    def score(self, batch: Transition) -> Tensor:
        """The unweighted reward, shape (batch,), for transitions in any order. It changes no state."""
        raise NotImplementedError(f"{type(self).__name__} must define score(batch).")

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        """Learn from new experience of shape (time, envs), once it has been scored. Returns metrics."""
        return {}

    def fit(self, dataset: "Dataset") -> None:
        """Learn from all of an offline learner's data at once, before they are shown as experience."""

    def terms(self, batch: Transition) -> dict[str, Tensor]:
        """The weighted parts of this reward by name. They add up to it, and each is logged."""
        return {self.name: self.weight * one_per_row(self.score(batch), batch, f"The reward {self.name}")}

    def streamed_terms(self, batch: Transition) -> dict[str, tuple[Stream, Tensor]]:
        """`terms`, each with the return that it belongs to."""
        return {name: (self.stream, term) for name, term in self.terms(batch).items()}

    def bonuses(self) -> list["Reward"]:
        """The exploration bonuses that it is, or is made of."""
        return [self] if self.stream == "intrinsic" else []

    def description(self, hidden_fields: Sequence[str]) -> str:
        """What the log says of a bonus at start-up, after its name."""
        fields = ", ".join(hidden_fields)
        return f"reads fields that the policy may not see ({fields})" if fields else "reads no hidden fields"

    def settings(self) -> dict[str, Any]:
        """What a run records of this reward: each constructor argument that is kept under its own name."""
        names = ["weight", *inspect.signature(type(self)).parameters]
        return {"name": self.name} | {name: getattr(self, name) for name in names if hasattr(self, name)}


def one_per_row(values: Any, batch: Transition, source: str) -> Tensor:
    """`values` as float32 of shape (batch,). Any other shape would broadcast silently."""
    if not isinstance(values, Tensor) or values.shape != batch.reward.shape:
        got = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else type(values).__name__
        raise ConfigError(
            f"{source} must give one number for each row, as a tensor of shape {tuple(batch.reward.shape)}; "
            f"got {got}."
        )
    return values.float()


def sum_of_terms(terms: Mapping[str, Tensor]) -> Tensor:
    return functools.reduce(torch.add, terms.values())


def field_names(fields: Any, key: str = "reward.fields") -> tuple[str, ...]:
    """A reward's `fields` argument, which may be one name or a list of them."""
    names = (fields,) if isinstance(fields, str) else fields
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise ConfigError(f"{key} must be a list of field names, got {fields!r}.")
    return tuple(names)


class Objective(nn.Module):
    """What a learner maximises: the environment's reward, weighted, plus the terms of a `Reward`.

    A `monitor` is shown the same experience through `update`, and only reports metrics.
    """

    def __init__(
        self, reward: Reward | None, task_weight: float, context: RewardContext, monitor: Reward | None = None
    ) -> None:
        super().__init__()
        self.reward, self.task_weight, self.monitor = reward, task_weight, monitor
        self.watchers = [each for each in (reward, monitor) if each is not None]
        for each in self.watchers:
            if each.is_bound and any(torch.is_tensor(v) and v.numel() for v in each.state_dict().values()):
                raise ConfigError(
                    f"This {each.name} has been used already, and a second use would wipe what it holds. "
                    "Build a new one; a learned one can be saved, and passed on with load_reward."
                )
            each.bind(dataclasses.replace(context, task_weight=task_weight))
            each.is_bound = True
        self.fields = tuple(dict.fromkeys(name for each in self.watchers for name in each.fields))
        self.capturable = reward is None or reward.capturable
        self._nested = [each for each in self.modules() if isinstance(each, Reward)]
        bonuses = reward.bonuses() if reward is not None else []
        self._observed = set(observation_fields(observation_leaves(context.observation_space)))
        self.bonus_fields = self.hidden_fields(*bonuses) if bonuses else None
        """The named fields that bonuses read beside the observation, or None if there is no bonus."""
        for bonus in bonuses:
            logger.info(f"The bonus {bonus.name} {bonus.description(self.hidden_fields(bonus))}.")

    def hidden_fields(self, *rewards: Reward) -> list[str]:
        """The fields that these read, apart from those that are a part of the policy's observation."""
        names = dict.fromkeys(name for each in rewards for name in each.fields)
        return [name for name in names if name not in self._observed]

    @property
    def is_ready(self) -> bool:
        """While this is False, a learner only collects experience."""
        return all(each.is_ready for each in self._nested)

    def plan(self, total_steps: int) -> None:
        for each in self._nested:
            each.plan(total_steps)

    def absorb(self, rollout: Transition) -> None:
        """Call this with all new experience, before scoring it."""
        if self.reward is not None:
            with torch.no_grad():
                self.reward.absorb(rollout)

    def streamed_terms(self, batch: Transition) -> dict[str, tuple[Stream, Tensor]]:
        added = self.reward.streamed_terms(batch) if self.reward is not None else {}
        return {"task": ("task", self.task_weight * batch.reward), **added}

    def terms(self, batch: Transition) -> dict[str, Tensor]:
        return {name: term for name, (_, term) in self.streamed_terms(batch).items()}

    def total(self, batch: Transition) -> Tensor:
        return sum_of_terms(self.terms(batch))

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        """Call this with all new experience, after scoring it."""
        return {name: value for each in self.watchers for name, value in each.update(rollout).items()}
