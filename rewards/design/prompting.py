"""Filling the templates in `prompts/`: the environment, the examples, and what a policy did."""

import ast
import math
import re
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import gymnasium as gym
import torch
from torch import Tensor

from ...core.actions import ActionSpec
from ...core.env import Field
from ...core.rollout.recording import Episodes
from ...core.run.digests import digest_of
from ..llm import Message
from .candidates import Trial

_FILES = resources.files(__package__)
_MOST_NUMBERS = 4  # longer fields are left out of summaries
_FAILURES, _LAST_STEPS, _MOST_LINES = 3, (32, 8, 1), 16


def fill(template: str, **values: object) -> str:
    text = (_FILES / "prompts" / f"{template}.txt").read_text(encoding="utf-8")
    return string.Template(text).substitute(values).strip()


def template_digests() -> dict[str, str]:
    files = [file for file in (_FILES / "prompts").iterdir() if file.name.endswith(".txt")]
    return {f"prompts/{file.name}": digest_of(file.read_text(encoding="utf-8").split()) for file in files}


def user(template: str, **values: object) -> Message:
    return {"role": "user", "content": fill(template, **values)}


def assistant(source: str) -> Message:
    return {"role": "assistant", "content": f"```python\n{source.strip()}\n```"}


def describe_environment(name: str, fields: Mapping[str, Field], actions: gym.Space[Any]) -> str:
    lines = [
        f"- s.{key}: {field.description}" + (f"; an array of shape {field.shape}" if field.shape else "")
        for key, field in fields.items()
    ]
    spec = ActionSpec.of(actions)
    if spec.continuous:
        action = f"an array of shape {spec.shape}, from {min(spec.low):g} to {max(spec.high):g}"
    elif spec.shape:
        action = f"an array of whole numbers, of shape {spec.shape}"
    else:
        action = f"a whole number from {spec.starts[0]} to {spec.starts[0] + spec.sizes[0] - 1}"
    return fill("environment", name=name, fields="\n".join(lines), action=action)


def nearest_examples(task: str, fields: Mapping[str, Field], count: int) -> str:
    """The shipped programs that share the rarest words with the task and its fields, never the task's own."""
    files = sorted((_FILES / "examples").iterdir(), key=lambda file: file.name)
    sources = [file.read_text(encoding="utf-8") for file in files if file.name.endswith(".py")]
    sources = [each for each in sources if "def reward" in each and _words(_task_of(each)) != _words(task)]
    frequency = Counter(word for each in sources for word in _words(each))

    def closeness(source: str) -> float:
        shared = [*(_words(task) & _words(_task_of(source)))] * 3 + [*(set(fields) & _words(source))]
        return sum(math.log((1 + len(sources)) / frequency[word]) for word in shared)

    chosen = sorted(sources, key=closeness, reverse=True)[:count]
    return "".join(fill("example", source=each.strip()) + "\n\n" for each in chosen)


def _task_of(source: str) -> str:
    return (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0].rpartition(": ")[2]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def is_summarised(field: Field) -> bool:
    return math.prod(field.shape) <= _MOST_NUMBERS


def describe_terms(trial: Trial) -> str:
    return "\n".join(f"- {name}: {', '.join(told_apart(each))}" for name, each in trial.terms.items())


def told_apart(values: Sequence[float]) -> list[str]:
    """With three digits, or with more if a large offset would make different values all read the same."""
    digits = next((n for n in range(3, 7) if len({f"{value:.{n}g}" for value in values}) > 1), 2)
    return [f"{value:.{3 if digits <= 3 else digits + 1}g}" for value in values]


def describe_behaviour(episodes: Episodes, names: Sequence[str]) -> str:
    """Means over the episodes, of the fields that change."""
    steps = episodes.steps
    ended_early = steps.terminated[-1].float().mean()
    lines = [
        f"- episodes last {episodes.lengths.float().mean():.0f} steps; "
        f"{ended_early:.0%} end before the time limit"
    ]
    for name in _changing(episodes, names, slice(None)):
        start, values = steps.fields[name][0], steps.next_fields[name]
        means = (_numbers(each.double().mean(0)) for each in (start, values[episodes.running], values[-1]))
        lines.append("- {}: starts at {}, averages {}, ends at {}".format(name, *means))
    return "\n".join(lines)


def describe_failures(episodes: Episodes, fitness: Tensor, names: Sequence[str]) -> str:
    """The ends of the worst episodes."""
    lines = []
    for index in fitness.argsort(stable=True)[:_FAILURES].tolist():
        length = int(episodes.lengths[index])
        ending = "ended by the environment" if episodes.steps.terminated[-1, index] else "out of time"
        lines.append(f"An episode with fitness {fitness[index]:.3g}, {ending} after {length} steps:")
        times = [max(0, length - back) for back in _LAST_STEPS]
        for name in _changing(episodes, names, slice(index, index + 1)):
            values = [episodes.steps.fields[name][0, index], *episodes.steps.next_fields[name][times, index]]
            lines.append(f"- {name}: {' > '.join(map(_numbers, values))}")
    return "\n".join(lines)


def _changing(episodes: Episodes, names: Sequence[str], columns: slice) -> list[str]:
    before, after = episodes.steps.fields, episodes.steps.next_fields
    changing = [name for name in names if not torch.equal(before[name][:, columns], after[name][:, columns])]
    return changing[:_MOST_LINES]


def _numbers(values: Tensor) -> str:
    text = ", ".join(f"{value:.3g}" for value in values.flatten().tolist())
    return f"({text})" if values.ndim else text
