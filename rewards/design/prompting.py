"""Filling the templates in `prompts/`: the environment, the examples, and the terms."""

import ast
import math
import re
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib import resources

from ...core.actions import ActionSpec
from ...core.env import Env, Field, observation_fields
from ...core.rollout.recording import Episodes
from ...core.run.digests import digest_of
from ...core.spaces import observation_leaves
from ...envs.documentation import documentation
from ..llm import Message
from .behaviour import describe_lengths
from .candidates import Trial

_FILES = resources.files(__package__)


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


def describe_environment(env: Env, fields: Mapping[str, Field], sample: Episodes) -> str:
    """`sample` is of random actions."""
    known, spec = documentation(env), ActionSpec.of(env.action_space)
    lines = [
        f"- s.{key}: {field.description}" + (f"; an array of shape {field.shape}" if field.shape else "")
        for key, field in fields.items()
    ]
    if spec.continuous:
        action = f"an array of shape {spec.shape}, from {min(spec.low):g} to {max(spec.high):g}"
    elif spec.shape:
        action = f"an array of whole numbers, of shape {spec.shape}"
    else:
        action = f"a whole number from {spec.starts[0]} to {spec.starts[0] + spec.sizes[0] - 1}"
    timing = [
        f"A step lasts {known.step_seconds:.3g} s." if known.step_seconds else "",
        f"An episode has at most {env.max_episode_steps:,} steps." if env.max_episode_steps else "",
        f"With random actions, {describe_lengths(sample)}.",
    ]
    details = {
        "About the task": known.about,
        "What the actions do": known.actions,
        "What ends an episode early": known.ending,
        "The task's documentation of its observation": known.observation
        if raw_observations(env, fields)
        else "",
    }
    return fill(
        "environment",
        name=env.name,
        timing=" ".join(filter(None, timing)),
        fields="\n".join(lines),
        action=action,
        details="".join(
            f"\n{title}:{' ' if text.isprintable() else chr(10)}{text}"
            for title, text in details.items()
            if text
        ),
    )


def raw_observations(env: Env, fields: Mapping[str, Field]) -> list[str]:
    """Those of `fields` that are only an array of the observation, with no word on what it means."""
    raw = observation_fields(observation_leaves(env.observation_space))
    return [name for name, field in fields.items() if name in raw and field == raw[name][1]]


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


def describe_terms(trial: Trial) -> str:
    return "\n".join(f"- {name}: {', '.join(told_apart(each))}" for name, each in trial.terms.items())


def told_apart(values: Sequence[float]) -> list[str]:
    """With three digits, or with more if a large offset would make different values all read the same."""
    digits = next((n for n in range(3, 7) if len({f"{value:.{n}g}" for value in values}) > 1), 2)
    return [f"{value:.{3 if digits <= 3 else digits + 1}g}" for value in values]
