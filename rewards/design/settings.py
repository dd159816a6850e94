"""The settings of reward design."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from ...core.settings import PositiveInt, Range, Settings, Whole
from .fitness import Reduction


@dataclass(frozen=True, kw_only=True)
class DesignSettings(Settings):
    method: Literal["search", "text2reward", "auto_mc", "lare", "subgoals"] = "search"
    """How candidates are written and improved."""
    fitness: str = ""
    """The true measure, as an expression over the fields. By default the task's success, or its return."""
    fitness_reduce: Reduction = "mean"
    """How `fitness` is reduced over an episode: `sum`, `mean`, `max` or `final`."""
    control: str = ""
    """A reward to compare with, at the same budget: `task` for the environment's own, or an expression."""
    rounds: PositiveInt = 3
    """Rounds of `search`, `auto_mc` and `subgoals`."""
    candidates: PositiveInt = 4
    """Programs in each round of `search` and `subgoals`, and drafts that `lare` merges."""
    repairs: Whole = 2
    """How often a program goes back to the model with its error, or with the Critic's objections."""
    examples: Whole = 0
    """How many of the shipped example programs to show the model, nearest first."""
    fields: tuple[str, ...] = ()
    """The fields to tell the model of; by default all of at most 64 values. Programs can read no others."""
    frames: Annotated[int, Range(0, 16)] = 0
    """For a vision model: how many frames of the worst of a few episodes it is sent with the feedback."""
    episodes: PositiveInt = 100
    """Episodes for each measurement of fitness."""
    token_budget: PositiveInt = 500_000
    """No request is sent once this many tokens are used."""

    prefix: ClassVar[str] = ""
    execution_only: ClassVar[tuple[str, ...]] = ("rounds", "token_budget", "control", "frames")
