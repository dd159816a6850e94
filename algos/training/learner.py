"""What the training loop knows of a learner, and what a learner tells it to do."""

import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import torch

from ...core.errors import ConfigError, did_you_mean
from ...core.run.trackers import TrackerName, require_tracker
from ...core.settings import NonNegative, PositiveInt, Whole, checked
from .evaluation import Evaluation

Callback: TypeAlias = Callable[[dict[str, float]], object]


class Iteration(NamedTuple):
    metrics: dict[str, float]
    steps: int
    """The steps that it took. Metrics are logged against their total."""


class Saveable(Protocol):
    def save(self, path: Path) -> None: ...


class Learner(Protocol):
    """`Agent` and `PolicySearch` are the two. The names avoid those that users' subclasses tend to take."""

    device: torch.device
    budget_unit: str
    """What the budget counts: `steps`, or `evaluations`."""
    progress_metric: str
    """The metric that the progress bar shows."""

    @property
    def budget_spent(self) -> int: ...

    def has_reached(self, target_return: float) -> bool: ...

    def advance(self, progress: float) -> Iteration:
        """Learn for one iteration. `progress` goes from 0 to 1 over a stage, for schedules."""

    def logged_metrics(self) -> dict[str, float]:
        """What is measured only when a row of metrics is due."""

    def run_evaluation(self, episodes: int) -> Evaluation: ...

    def evaluation_metrics(self, evaluation: Evaluation) -> dict[str, float]: ...

    def record_episode(self, file: Path) -> None:
        """Write a video of the policy as it stands."""

    def settings(self) -> dict[str, Any]:
        """Everything that decides what is learned, as plain values."""

    def run_summary(self, evaluation: Evaluation | None) -> dict[str, Any]: ...

    def result_files(self) -> Mapping[str, Saveable]:
        """What is written beside the checkpoint, by file name."""

    def checkpoint_state(self) -> dict[str, Any]: ...

    def restore_checkpoint(self, state: Mapping[str, Any], *, new_constants: bool) -> None: ...


@dataclass(frozen=True)
class Stage:
    """A part of the budget. Fine-tuning has two: updates from a dataset, and then steps online."""

    end: int
    begin: Callable[[], dict[str, float] | None] = lambda: None
    """Called before the stage is entered or resumed. If it changes the learner, it returns metrics."""


class Plan(NamedTuple):
    stages: list[Stage]
    description: str
    """The budget in words."""
    config: dict[str, Any]
    """What config.yaml records besides the settings and the options, such as the budget."""


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The arguments of `learn` besides the budget. None of them changes what an iteration does."""

    eval_episodes: Whole
    eval_every: Whole = 0
    target_return: float | None = None
    log_every: PositiveInt
    logger: TrackerName = "tensorboard"
    video_every: Whole = 0
    checkpoint_seconds: NonNegative = 60.0
    progress: bool = True
    callback: Callback | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any], *, log_every: int, has_directory: bool) -> Self:
        """What was given, with defaults for the rest. Nothing is evaluated that nothing would record."""
        known = [field.name for field in fields(cls)]
        for name in given.keys() - known:
            is_early = name.startswith(("eval_env", "eval_wrappers", "init_from"))
            hint = " Pass it to the constructor." if is_early else did_you_mean(name, known)
            raise ConfigError(f"learn has no option {name!r}.{hint}")
        eval_episodes = 100 if has_directory or given.get("eval_every") else 0
        defaults: dict[str, Any] = {"eval_episodes": eval_episodes, "log_every": max(1, log_every)}
        chosen = {name: value for name, value in given.items() if value is not None or name not in defaults}
        options = cls(**defaults | chosen)
        require_tracker(options.logger)
        if not has_directory and (options.video_every or options.logger != "tensorboard"):
            raise ConfigError("logger and video_every keep files in the run's directory. Give a run_dir.")
        return options

    def __post_init__(self) -> None:
        for name, kind in typing.get_type_hints(RunOptions, include_extras=True).items():
            if name != "callback":
                self.__dict__[name] = checked(name, getattr(self, name), kind)
        if self.callback is not None and not callable(self.callback):
            raise ConfigError(
                f"callback must be a function that takes a row of metrics, got {self.callback!r}."
            )

    def recorded(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("progress", "callback")}
