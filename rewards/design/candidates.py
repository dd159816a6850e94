"""The candidates of a design run, and the file that keeps them."""

import dataclasses
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pydantic
from torch import Tensor

from ...core.errors import StorageError
from ...core.files import require_version, write_text
from ...core.text import read_text

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Estimate:
    """A mean over episodes, and its standard error."""

    mean: float
    error: float

    @classmethod
    def of(cls, values: Tensor) -> "Estimate":
        std = values.double().std().item() if len(values) > 1 else 0.0
        return cls(values.double().mean().item(), std / math.sqrt(len(values)))

    def exceeds(self, other: "Estimate") -> bool:
        """By more than chance would explain."""
        return self.mean - other.mean > 2 * math.hypot(self.error, other.error)

    def __str__(self) -> str:
        return f"{self.mean:.4g} ± {self.error:.2g}"


@dataclass(frozen=True)
class Trial:
    """A measurement of a candidate's policy; at 0 steps, of random actions."""

    steps: int
    fitness: Estimate
    own_return: Estimate | None = None
    """Under the candidate's own reward."""
    terms: dict[str, list[float]] = field(default_factory=dict)
    """The mean of each term for a step, and the length of episodes, at a few points of training."""
    behaviour: str = ""
    failures: str = ""


@dataclass
class Candidate:
    name: str
    source: str = ""
    errors: list[str] = field(default_factory=list)
    """What was wrong with each version that could not be used."""
    is_valid: bool = False
    dropped: str = ""
    """Why a valid program was not trained, or not to the end."""
    notes: list[str] = field(default_factory=list)
    """The feedback, analysis or criticism that led to it."""
    trials: list[Trial] = field(default_factory=list)

    @property
    def is_ranked(self) -> bool:
        return not self.dropped and bool(self.trials) and self.trials[-1].steps > 0

    @property
    def is_flagged(self) -> bool:
        """Whether its own reward rose between some earlier trial and its latest, and fitness did not."""
        if not self.trials:
            return False
        *earlier, last = self.trials
        return any(
            last.own_return is not None
            and each.own_return is not None
            and last.own_return.exceeds(each.own_return)
            and (each.fitness.exceeds(last.fitness) if each.steps else not last.fitness.exceeds(each.fitness))
            for each in earlier
        )

    @property
    def status(self) -> str:
        if not self.is_valid:
            return f"invalid: {self.errors[-1]}"
        if not self.is_ranked:
            return self.dropped or "not trained"
        warning = "; its reward rose but fitness did not" if self.is_flagged else ""
        return f"fitness {self.trials[-1].fitness} after {self.trials[-1].steps:,} steps{warning}"


def ranked(candidates: list[Candidate]) -> list[Candidate]:
    """Those that were trained, by their latest fitness. Of two equals, the later comes first."""
    trained = [each for each in reversed(candidates) if each.is_ranked]
    return sorted(trained, key=lambda each: -each.trials[-1].fitness.mean)


def still_in_the_race(results: list[tuple[Estimate, Candidate]], places: int) -> list[Candidate]:
    """All but those that `places` others beat by more than the noise, best first."""
    ordered = sorted(results, key=lambda result: -result[0].mean)
    return [each for own, each in ordered if sum(other.exceeds(own) for other, _ in results) < places]


@dataclass
class Ledger:
    """All that a design run has found out."""

    settings: dict[str, Any]
    candidates: list[Candidate]
    controls: list[Candidate]
    feedback: list[str]
    identity: dict[str, Any] = field(default_factory=dict)
    """Digests of the user's code and of the prompts. Searches of the first release have none."""
    idle: Estimate | None = None
    """The fitness of doing nothing."""

    @property
    def latest(self) -> Candidate:
        """The last candidate that was trained."""
        return [each for each in self.candidates if each.is_ranked][-1]

    @property
    def has_last_round_failed(self) -> bool:
        """For `text2reward`, which has one round more than it has feedback."""
        rounds = self.candidates
        return len(rounds) > len(self.feedback) and (not rounds[-1].is_valid or bool(rounds[-1].dropped))

    def save(self, file: Path) -> None:
        contents = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        write_text(file, json.dumps(contents, indent=1) + "\n")

    @classmethod
    def load(cls, file: Path) -> "Ledger":
        try:
            saved = json.loads(read_text(file))
            require_version(file, saved["format_version"], FORMAT_VERSION)
            return pydantic.TypeAdapter(cls).validate_python(saved)
        except (ValueError, KeyError, TypeError) as error:
            raise StorageError(f"{file} is damaged. Restore it, or choose another run_dir.") from error
