"""A machine's states and edges, and its conditions as one program."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import gymnasium as gym

from ...core.env import Field
from ...core.errors import ConfigError
from ...core.settings import checked
from ..programs import (
    CompiledProgram,
    ProgramError,
    action_arguments,
    compile_expression,
    compile_reward,
    syntax,
)

_MOST_EDGES = 64


class Edge(NamedTuple):
    start: str
    end: str
    reward: float


@dataclass(frozen=True)
class Definition:
    """`source` defines `stages`, which gives a condition for each edge.

    The first edge leaves the first state.
    """

    source: str
    edges: tuple[Edge, ...]

    @property
    def states(self) -> list[str]:
        return list(dict.fromkeys(state for edge in self.edges for state in edge[:2]))

    def to_text(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_text(cls, text: str) -> Self:
        saved = json.loads(text)
        return cls(saved["source"], tuple(Edge(*each) for each in saved["edges"]))

    def conditions(self, fields: Mapping[str, Field], actions: gym.Space[Any]) -> CompiledProgram:
        return _compiled(self.source, fields, actions)


def chain(source: str, reward: float, fields: Mapping[str, Field], actions: gym.Space[Any]) -> Definition:
    """The terms of `stages`, each paid once and only after those before it."""
    names = _compiled(source, fields, actions).term_names
    return Definition(source, tuple(Edge(str(index), str(index + 1), reward) for index in range(len(names))))


def source_of(
    conditions: Sequence[str], key: str, fields: Mapping[str, Field], actions: gym.Space[Any]
) -> str:
    """The function `stages` that returns these expressions."""
    lines = []
    for index, text in enumerate(conditions):
        try:
            compile_expression(text, fields, **action_arguments(actions))
        except ProgramError as error:
            raise ConfigError(f"{key}: in {text!r}, {error}") from error
        lines.append(f"        '{index}': {syntax.written(syntax.parse(text.strip()).body[0].value)},\n")  # type: ignore[attr-defined]
    return f"def stages(s, action, prev):\n    return {{\n{''.join(lines)}    }}\n"


def checked_edges(rows: Any) -> list[tuple[Edge, str]]:
    """Each edge with its condition."""
    form = "[from, to, condition, reward]"
    if isinstance(rows, str) or not isinstance(rows, Sequence) or not 0 < len(rows) <= _MOST_EDGES:
        raise ConfigError(
            f"reward.edges must be a list of 1 to {_MOST_EDGES} edges, each {form}; got {rows!r}."
        )
    edges = []
    for row in rows:
        match row:
            case [str() | int() as start, str() | int() as end, str() as condition, reward]:
                edges.append(
                    (Edge(str(start), str(end), checked("An edge's reward", reward, float)), condition)
                )
            case _:
                raise ConfigError(f"Each of reward.edges must be {form}, got {row!r}.")
    reached = {edges[0][0].start}
    for _ in edges:
        reached |= {edge.end for edge, _ in edges if edge.start in reached}
    if lost := [edge.start for edge, _ in edges if edge.start not in reached]:
        raise ConfigError(
            f"No path of reward.edges leads to {lost[0]!r} from the first state, {edges[0][0].start!r}."
        )
    return edges


def _compiled(source: str, fields: Mapping[str, Field], actions: gym.Space[Any]) -> CompiledProgram:
    program = compile_reward(source, fields, function="stages", **action_arguments(actions))
    if program.uses_memory:
        raise ProgramError(
            "`stages` cannot use `memory`, which the policy would not see. Add a stage instead."
        )
    return program
