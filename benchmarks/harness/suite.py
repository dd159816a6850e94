"""Reading a suite's YAML file into jobs."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from ...core.errors import ConfigError, did_you_mean
from ...core.settings import Positive, Range, Whole, checked
from ..labels import Label
from .jobs import Job
from .suite_yaml import load_yaml

BUILT_IN = Path(__file__).parents[1] / "suites"
_SECTIONS = ("description", "defaults", "inputs", "methods", "tasks", "measurements")
_MOST_JOBS = 10_000
Entry = dict[str, Any]


@dataclass(frozen=True)
class Suite:
    file: Path
    description: str
    jobs: list[Job]


def built_in_suites() -> dict[str, Path]:
    return {file.stem: file for file in sorted(BUILT_IN.glob("*.yaml"))}


def read_suite(name: str, *, quick: bool) -> Suite:
    """`name` is a built-in suite's, or a file's."""
    known = built_in_suites()
    file = known.get(name) or Path(name).expanduser()
    if not file.is_file():
        hint = did_you_mean(name, known) or f" Give a YAML file, or one of: {', '.join(known)}."
        raise ConfigError(f"There is no suite named {name!r}.{hint}")
    try:
        document = _mapping(load_yaml(file), "the suite")
        for key in document:
            if key not in _SECTIONS and not key.startswith("_"):
                hint = did_you_mean(key, _SECTIONS) or f" They are: {', '.join(_SECTIONS)}."
                raise ConfigError(f"{key!r} is not a section of a suite.{hint}")
        inputs: dict[str, Job] = {}
        for key, entry in _mapping(document.get("inputs"), "inputs").items():
            inputs[key] = _with_inputs(_input(key, entry, quick), inputs)
        jobs = _with_own_folders(itertools.chain(_runs(document, quick), _measurements(document, quick)))
        jobs = [_with_inputs(job, inputs) for job in jobs]
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from None
    return Suite(file, str(document.get("description") or "").strip(), jobs)


def checked_seeds(seeds: Any) -> list[int]:
    if not isinstance(seeds, list) or not seeds:
        raise ConfigError(f"seeds must be a list, such as [0,1,2]; got {seeds!r}.")
    return list(dict.fromkeys(checked("each seed", each, Whole) for each in seeds))


def _runs(document: Entry, quick: bool) -> Iterator[Job]:
    methods = _mapping(document.get("methods"), "methods")
    for task, entry in _mapping(document.get("tasks"), "tasks").items():
        entry = _mapping(entry, f"the task {task}")
        chosen = entry.pop("methods", list(methods))
        if isinstance(chosen, list | str):
            chosen = dict.fromkeys(map(str, [chosen] if isinstance(chosen, str) else chosen))
        if not chosen:
            raise ConfigError(f"The task {task} has no methods. Add, say, `methods: {{ppo: {{algo: ppo}}}}`.")
        for method, own in _mapping(chosen, f"the methods of {task}").items():
            try:
                if method not in methods and not own:
                    raise ConfigError(
                        f"It is not in `methods`, and has no keys.{did_you_mean(method, methods)}"
                    )
                keys = _merged((document.get("defaults"), entry, methods.get(method), own), quick, _dotted)
                yield from () if keys is None else _seeds_of(task, method, keys)
            except ConfigError as error:
                raise ConfigError(f"{method} on {task}: {error}") from None


def _seeds_of(task: str, method: str, keys: Entry) -> Iterator[Job]:
    for key in {"seed", "run_dir"} & keys.keys():
        raise ConfigError(f"A suite sets each run's {key} itself. List the seeds as `seeds: [0, 1, 2]`.")
    seeds = checked_seeds(keys.pop("seeds", [0]))
    ends = keys.pop("range", None)
    metric = keys.pop("metric", None)
    ends = ends if ends is None else checked("range", ends, tuple[float, ...])
    if ends is not None and not len(ends) == len(set(ends)) == 2:
        raise ConfigError("range must be two different numbers, [low, high].")
    if not isinstance(metric, str | None):
        raise ConfigError(f"metric must be a key of summary.json, got {metric!r}.")
    if not (keys.get("env") or keys.get("dataset")):
        raise ConfigError("It has no `env`.")
    is_peer = checked("library", keys.pop("library", "scoutrl"), Literal["scoutrl", "sb3"]) == "sb3"
    label = Label(task, method, metric, ends)
    costs = _costs(keys)
    name = f"{_file_name(task)}/{_file_name(method)}/"
    job = Job(name=name, kind="sb3" if is_peer else "train", keys=keys, label=label, **costs)
    return map(job.with_seed, seeds)


def _measurements(document: Entry, quick: bool) -> Iterator[Job]:
    for name, entry in _mapping(document.get("measurements"), "measurements").items():
        if (keys := _merged([entry], quick, dict)) is not None:
            if not re.fullmatch(r"[\w.]+:\w+", str(keys.get("function"))):
                raise ConfigError(f"The measurement {name} needs `function: module:name`.")
            alone, costs = checked("alone", keys.pop("alone", True), bool), _costs(keys)
            yield Job(
                name=f"measurements/{_file_name(name)}", kind="measure", keys=keys, alone=alone, **costs
            )


def _input(name: str, entry: Any, quick: bool) -> Job:
    keys = _merged([entry], quick, _dotted) or _merged([entry], False, _dotted) or {}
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


def _merged(layers: Sequence[Any], quick: bool, form: Callable[[Entry], Entry]) -> Entry | None:
    """Later layers win, and at the quick size their `quick` entries win over all. None if one is false."""
    entries = [_mapping(layer, "its keys") for layer in layers]
    smaller = [entry.pop("quick", None) for entry in entries]
    if quick:
        if any(each is False for each in smaller):
            return None
        entries += [_mapping(each, "`quick`") for each in smaller]
    return {key: value for entry in entries for key, value in form(entry).items()}


def _dotted(keys: Mapping[str, Any], prefix: str = "") -> Entry:
    flat: Entry = {}
    for key, value in keys.items():
        flat |= _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _with_own_folders(jobs: Iterable[Job]) -> list[Job]:
    by_folder: dict[str, Job] = {}
    for job in jobs:
        folder = job.name.lower()
        if folder in by_folder or (job.label and folder.startswith(("inputs/", "measurements/", "report/"))):
            raise ConfigError(f"The folder {job.name} is wanted twice. Rename its task or method.")
        if len(by_folder) == _MOST_JOBS:
            raise ConfigError(f"A suite may have at most {_MOST_JOBS:,} runs.")
        by_folder[folder] = job
    return list(by_folder.values())


def _with_inputs(job: Job, inputs: Mapping[str, Job]) -> Job:
    needed = set()
    for name in (path.partition("/")[0] for path in job.uses("inputs")):
        if name not in inputs:
            raise ConfigError(f"{job.name} uses {{inputs}}/{name}, which is not among the inputs before it.")
        needed |= {each.name for each in (*inputs[name].inputs, inputs[name])}
    return replace(job, inputs=tuple(each for each in inputs.values() if each.name in needed))


def _file_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)[:100] or "_"


def _mapping(value: Any, subject: str) -> Entry:
    """A copy."""
    if not isinstance(value, dict | None):
        raise ConfigError(f"Expected `key: value` entries for {subject}, but found {str(value)[:40]!r}.")
    return dict(value or {})
