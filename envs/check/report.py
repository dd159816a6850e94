"""What a check has found."""

from dataclasses import dataclass, field
from typing import Any

from gymnasium import spaces

ENDLESS_STEPS = 10_000
"""How long a check plays at most. An episode that outlasts this is taken to have no end."""


@dataclass(frozen=True)
class Finding:
    is_error: bool
    problem: str
    fix: str
    """Empty where `problem` already says what to do."""

    def __str__(self) -> str:
        text = f"{'error' if self.is_error else 'warning'}: {self.problem}"
        return f"{text}\n  Fix: {self.fix}" if self.fix else text


@dataclass
class Report:
    name: str
    facts: dict[str, str] = field(default_factory=dict)
    findings: dict[str, Finding] = field(default_factory=dict)
    """The first finding of each topic."""

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings.values() if finding.is_error]

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self.findings.values() if not finding.is_error]

    def error(self, topic: str, problem: str, fix: str = "") -> None:
        self.findings.setdefault(topic, Finding(True, problem, fix))

    def warning(self, topic: str, problem: str, fix: str = "") -> None:
        self.findings.setdefault(topic, Finding(False, problem, fix))

    def __str__(self) -> str:
        facts = [f"  {name:<14}{value}" for name, value in self.facts.items()]
        counts = [
            f"{len(found)} {kind}{'s' * (len(found) != 1)}"
            for kind, found in (("error", self.errors), ("warning", self.warnings))
        ]
        verdict = f"Found {' and '.join(counts)}." if self.findings else "Found nothing wrong."
        return "\n\n".join(["\n".join([self.name, *facts]), *map(str, self.errors + self.warnings), verdict])


def random_play(steps: int, episodes: int, mean_return: float) -> str:
    ended = f"{episodes:,} episode{'s' * (episodes > 1)}, mean return {mean_return:.4g}"
    return f"{steps:,} steps, {ended if episodes else 'no ending'}"


def brief(space: spaces.Space[Any]) -> str:
    """A space without the bounds of its arrays, which can fill pages."""
    if isinstance(space, spaces.Dict):
        return "{" + ", ".join(f"{key}: {brief(branch)}" for key, branch in space.spaces.items()) + "}"
    if isinstance(space, spaces.Tuple):
        return f"({', '.join(map(brief, space.spaces))})"
    if isinstance(space, spaces.Text):
        return "Text"
    return f"Box {space.shape} {space.dtype}" if isinstance(space, spaces.Box) else f"{space!s:.80}"
