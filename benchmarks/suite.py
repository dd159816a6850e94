"""Reading a suite's YAML file into jobs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml

from ..core.errors import ConfigError, did_you_mean
from ..core.settings import Positive, Range, Whole, checked
from ..core.text import read_text
from .jobs import Job
from .labels import Label

BUILT_IN = Path(__file__).with_name("suites")
_SECTIONS = ("description", "defaults", "inputs", "methods", "tasks", "measurements")
_MOST_BYTES, _MOST_VALUES, _MOST_JOBS = 2**20, 200_000, 10_000
Entry = dict[str, Any]


@dataclass(frozen=True)
class Suite:
    file: Path
    description: str
    inputs: list[Job]
    """Each may use those before it."""
    jobs: list[Job]

    def inputs_of(self, jobs: Sequence[Job]) -> list[Job]:
        needed: list[Job] = []
        for each in reversed(self.inputs):
            if any(each.name == f"inputs/{name}" for job in (*jobs, *needed) for name in job.uses("inputs")):
                needed.insert(0, each)
        return needed


def built_in_suites() -> dict[str, Path]:
    return {file.stem: file for file in sorted(BUILT_IN.glob("*.yaml"))}


def read_suite(name: str, *, quick: bool, seeds: Sequence[int] | None = None) -> Suite:
    """`name` is a built-in suite's, or a file's. `seeds` replaces those of every run."""
    known = built_in_suites()
    file = known.get(name) or Path(name).expanduser()
    if not file.is_file():
        hint = did_you_mean(name, known) or f" Give a YAML file, or one of: {', '.join(known)}."
        raise ConfigError(f"There is no suite named {name!r}.{hint}")
    try:
        document = _mapping(_load(file), "the suite")
        for key in document:
            if key not in _SECTIONS and not key.startswith("_"):
                hint = did_you_mean(key, _SECTIONS) or f" They are: {', '.join(_SECTIONS)}."
                raise ConfigError(f"{key!r} is not a section of a suite.{hint}")
        inputs = [_input(*each, quick) for each in _mapping(document.get("inputs"), "inputs").items()]
        jobs = _checked_names([*inputs], _runs(document, quick, seeds), _measurements(document, quick))
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from None
    return Suite(file, str(document.get("description") or "").strip(), inputs, jobs[len(inputs) :])


def _runs(document: Entry, quick: bool, seeds: Sequence[int] | None) -> Iterator[Job]:
    methods = _mapping(document.get("methods"), "methods")
    for task, entry in _mapping(document.get("tasks"), "tasks").items():
        entry = _mapping(entry, f"the task {task}")
        chosen = entry.pop("methods", methods and list(methods))
        if isinstance(chosen, list | str):
            chosen = dict.fromkeys(map(str, _listed(chosen)))
        if not chosen:
            raise ConfigError(
                f"The task {task} has no methods. Add a section such as `methods: {{ppo: {{algo: ppo}}}}`."
            )
        for method, own in _mapping(chosen, f"the methods of {task}").items():
            if method not in methods and own is None:
                raise ConfigError(
                    f"The task {task} names an unknown method, {method!r}.{did_you_mean(method, methods)}"
                )
            layers = (document.get("defaults"), entry, methods.get(method), own)
            if (keys := _merged(layers, quick, f"{method} on {task}")) is not None:
                yield from _seeds_of(task, method, _dotted(keys), seeds)


def _seeds_of(task: str, method: str, keys: Entry, seeds: Sequence[int] | None) -> Iterator[Job]:
    for key in {"seed", "run_dir"} & keys.keys():
        raise ConfigError(f"A suite sets each run's {key} itself. List the seeds as `seeds: [0, 1, 2]`.")
    own_seeds, ends = _listed(keys.pop("seeds", 0)), keys.pop("range", None)
    ends = ends if ends is None else checked("range", ends, tuple[float, ...])
    if ends is not None and not len(ends) == len(set(ends)) == 2:
        raise ConfigError(f"The range of {task} must be two different numbers, [low, high].")
    library = checked("library", keys.pop("library", "scoutrl"), Literal["scoutrl", "sb3"])
    label, costs = Label(task, method, keys.pop("metric", None), ends), _costs(keys)
    for seed in dict.fromkeys(checked("each seed", each, Whole) for each in seeds or own_seeds):
        name = f"{_file_name(task)}/{_file_name(method)}/seed{seed}"
        kind: Any = "sb3" if library == "sb3" else "train"
        yield Job(name=name, kind=kind, keys=keys | {"seed": seed}, label=label, **costs)


def _measurements(document: Entry, quick: bool) -> Iterator[Job]:
    for name, entry in _mapping(document.get("measurements"), "measurements").items():
        if (keys := _merged([entry], quick, name)) is not None:
            if not re.fullmatch(r"[\w.]+:\w+", str(keys.get("function"))):
                raise ConfigError(f"The measurement {name} needs `function: module:name`.")
            alone, costs = checked("alone", keys.pop("alone", True), bool), _costs(keys)
            yield Job(
                name=f"measurements/{_file_name(name)}", kind="measure", keys=keys, alone=alone, **costs
            )


def _input(name: str, entry: Any, quick: bool) -> Job:
    keys = _dotted(_merged([entry], quick, f"the input {name}") or {})
    verb = checked(f"The verb of the input {name}", keys.pop("verb", None), Literal["train", "collect"])
    if name != _file_name(name):
        raise ConfigError(f"The name of the input {name!r} may hold only letters, digits, `-` and `_`.")
    costs = _costs(keys)
    return Job(name=f"inputs/{name}", kind=verb, keys=keys, **costs)


def _costs(keys: Entry) -> Entry:
    """Takes them out of `keys`."""
    minutes, slower = keys.pop("minutes", None), checked("slower", keys.pop("slower", 1), Positive)
    needs = checked("needs", keys.pop("needs", []), tuple[str, ...])
    if not all(map(str.isidentifier, needs)):
        raise ConfigError(f"needs must list `gpu` or packages, as they are imported; got {list(needs)}.")
    return {
        "minutes": minutes and slower * checked("minutes", minutes, Annotated[float, Range(0)]),
        "needs": needs,
    }


def _merged(layers: Sequence[Any], quick: bool, subject: str) -> Entry | None:
    """Later layers win, and at the quick size their `quick` entries win over all. None if one is false."""
    entries = [_mapping(layer, subject) for layer in layers]
    smaller = [entry.pop("quick", None) for entry in entries]
    if quick:
        if any(each is False for each in smaller):
            return None
        entries += [_mapping(each, f"`quick` in {subject}") for each in smaller]
    return {key: value for entry in entries for key, value in entry.items()}


def _dotted(keys: Mapping[str, Any], prefix: str = "") -> Entry:
    flat = {}
    for key, value in keys.items():
        flat |= _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _checked_names(jobs: list[Job], *more: Iterator[Job]) -> list[Job]:
    names = {job.name.lower() for job in jobs}
    inputs = {job.name for job in jobs}
    for job in (job for each in more for job in each):
        if job.name.lower() in names or (
            job.label and job.name.startswith(("inputs/", "measurements/", "report/"))
        ):
            raise ConfigError(f"The folder {job.name} is wanted twice. Rename its task or method.")
        if len(jobs) >= _MOST_JOBS:
            raise ConfigError(f"A suite may have at most {_MOST_JOBS:,} runs.")
        names.add(job.name.lower())
        jobs.append(job)
    for job in jobs:
        for name in job.uses("inputs"):
            if f"inputs/{name}" not in inputs:
                raise ConfigError(f"{job.name} uses {{inputs}}/{name}, which is not among the inputs.")
    return jobs


def _file_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)[:100] or "_"


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _mapping(value: Any, subject: str) -> Entry:
    """A copy."""
    if not isinstance(value, dict | None):
        raise ConfigError(f"Expected `key: value` entries for {subject}, but found {str(value)[:40]!r}.")
    return {str(key): each for key, each in (value or {}).items()}


class _Loader(yaml.SafeLoader):
    """It reads 1e6 as a number and dates as text, as the command line does."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^-?\d+(\.\d*)?[eE][-+]?\d+$"), list("-0123456789")
)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", yaml.SafeLoader.construct_scalar)


def _load(file: Path) -> Any:
    if file.stat().st_size > _MOST_BYTES:
        raise ConfigError("A suite may be at most 1 MiB.")
    text = read_text(file)
    try:
        _check_nodes(yaml.compose(text, _Loader))
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"Line {mark.line + 1}" if mark else "It"
        raise ConfigError(f"{place} is not valid YAML: {getattr(error, 'problem', error)}.") from error


def _check_nodes(root: Any) -> None:
    """YAML would drop the first of two equal keys, and lets a few lines of aliases stand for billions."""
    waiting, count = [root], 0
    while waiting:
        node, count = waiting.pop(), count + 1
        if count + len(waiting) > _MOST_VALUES:
            raise ConfigError(f"With its aliases written out, it has over {_MOST_VALUES:,} values.")
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if str(key.value) in seen:
                    raise ConfigError(f"Line {key.start_mark.line + 1} repeats the key {key.value!r}.")
                seen.add(str(key.value))
                waiting.append(value)
