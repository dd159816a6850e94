"""Which task and method each run belongs to, from its label or else its settings."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, TypeAlias, TypeVar

from ...envs.gymnasium.wrappers import wrapper_text
from .runs import Run, printable

_LEARNING = (
    *("algo", "reward", "task_weight", "num_envs", "encoder", "encoder_attributes", "descriptor"),
    "online_steps",
)
# These make another method only where a seed was run with several of their values.
_CIRCUMSTANCES = ("steps", "evaluations", "backend", "device", "algo.cuda_graphs", "code", "init_from")
_LONGEST_VALUE = 30
_FEW_SETTINGS = 3

_Item = TypeVar("_Item")
_Settings: TypeAlias = dict[str, str]


def name_runs(runs: Sequence[Run]) -> dict[str, dict[str, list[Run]]]:
    """The runs by task and then by method, all in a fixed order."""
    tasks = _task_names(runs)
    methods = {run.name: run.label.method for run in runs if run.label}
    for family, members in grouped((run for run in runs if not run.label), _family).items():
        by_task = list(grouped(members, lambda run: tasks[run.name]).values())
        methods |= {name: " ".join([family, *words]) for name, words in _differences(by_task)}
    ordered = sorted(runs, key=lambda run: (run.number("seed") or 0, run.score))
    return {
        task: grouped(members, lambda run: printable(methods[run.name]))
        for task, members in grouped(ordered, lambda run: printable(tasks[run.name])).items()
    }


def grouped(items: Iterable[_Item], name: Callable[[_Item], str]) -> dict[str, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[name(item)].append(item)
    return {key: groups[key] for key in sorted(groups, key=natural_order)}


def natural_order(name: str) -> tuple[list[Any], str]:
    """Numbers compare by value, so that lr=1e-05 comes before lr=0.001."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e-?\d+)?)", name.casefold())
    return [float(part) if index % 2 else part for index, part in enumerate(parts)], name


def _task_names(runs: Sequence[Run]) -> dict[str, str]:
    names = {}
    for task, members in grouped(runs, _task).items():
        datasets = {str(run.config.get("dataset_contents")) for run in members if not run.label}
        for run in members:
            names[run.name] = _task(run, whole_path=True) if len(datasets) > 1 else task
    for task, members in grouped(runs, lambda run: names[run.name]).items():
        if len({run.metric for run in members}) > 1:  # their scores cannot be compared
            names.update({run.name: f"{task} ({run.metric})" for run in members})
    return names


def _task(run: Run, *, whole_path: bool = False) -> str:
    stored = f" [{run.evaluation}]" if run.evaluation else ""
    if run.label:
        return run.label.task + stored
    config = run.config
    words = _environment(config)
    if dataset := str(config.get("dataset") or run.summary.get("dataset") or ""):
        words.append(f"from {dataset if whole_path else PurePath(dataset).name}")
    if config.get("eval_env") and not stored:
        words += ["→", *(_environment(config, "eval_"))]
    elif stored and (played := _environment(run.evaluated_with)) != _environment(config):
        words += ["→", *played]
    return " ".join(words).strip() + stored


def _environment(config: Mapping[str, Any], prefix: str = "") -> list[str]:
    arguments: _Settings = {}
    for key in ("env_arguments", "env_kwargs"):
        arguments |= _flattened(config.get(prefix + key) or {})
    words = [
        str(config[f"{prefix}env"] or ""),
        *(f"{key}={value}" for key, value in sorted(arguments.items())),
    ]
    return words + [wrapper_text(entry) for entry in config.get(f"{prefix}wrappers") or ()]


def _family(run: Run) -> str:
    parts = (run.config["algo"], run.config.get("reward"))
    names = " + ".join(str(part.get("name") if isinstance(part, dict) else part) for part in parts if part)
    return f"{names}, warm start" if run.config.get("init_from") else names


def _differences(by_task: Sequence[Sequence[Run]]) -> Iterator[tuple[str, list[str]]]:
    """For each run of one family, the `key=value` words that tell it from the others on its task."""
    settings = [[_settings(run) for run in runs] for runs in by_task]
    varied = [_varied(each) for each in settings]
    sweeps = {key: [each[key] for each in varied if key in each] for key in set().union(*varied)}
    common = {key: set.intersection(*values) for key, values in sweeps.items()}
    steady = {key for key, values in sweeps.items() if all(each == common[key] for each in values)}
    # What a user swept has the same values on every task. What a preset derived from it seldom has.
    ranked = sorted(
        sweeps,
        key=lambda key: (key != "algo.preset", key not in steady, not common[key], key.count("."), key),
    )
    for runs, own, keys in zip(by_task, settings, varied, strict=True):
        chosen: list[str] = []
        for key in (key for key in ranked if key in keys):
            is_needed = _count(own, [*chosen, key]) > _count(own, chosen)
            if is_needed or (key in steady and len(keys) <= _FEW_SETTINGS):
                chosen.append(key)
        words: dict[str, list[str]] = {run.name: [] for run in runs}
        for key in chosen:
            # Each task's own value, set against shared ones, is one method: typically the preset.
            has_own = bool(common[key]) and all(len(each - common[key]) == 1 for each in sweeps[key])
            values = [each.get(key, "unset") for each in own]
            for run, value in zip(runs, values, strict=True):
                if has_own and value not in common[key]:
                    value = "per-task"
                elif len(value) > _LONGEST_VALUE:
                    value = f"(as in {runs[values.index(value)].name})"
                words[run.name].append(f"{key.removeprefix('algo.')}={value}")
        _add_circumstances(runs, words)
        yield from words.items()


def _add_circumstances(runs: Sequence[Run], words: dict[str, list[str]]) -> None:
    configs = {run.name: _flattened(run.config | {"code": run.summary.get("code")}) for run in runs}
    for key in _CIRCUMSTANCES:
        for members in grouped(runs, lambda run: str(words[run.name])).values():
            pairs = {(run.number("seed"), configs[run.name].get(key)) for run in members}
            if len(pairs) > len({seed for seed, _ in pairs}):
                for run in members:
                    words[run.name].append(f"{key.removeprefix('algo.')}={configs[run.name].get(key)}")


def _settings(run: Run) -> _Settings:
    settings = _flattened({key: run.config[key] for key in _LEARNING if key in run.config})
    return {key: value for key, value in settings.items() if key not in _CIRCUMSTANCES}


def _varied(settings: Sequence[_Settings]) -> dict[str, set[str]]:
    varied = {}
    for key in set().union(*settings):
        # A run that is older than a setting behaves as its default does, so lacking one is no difference.
        values = {each.get(key, "unset") for each in settings if key in each or key.startswith("reward.")}
        if len(values) > 1:
            varied[key] = values
    return varied


def _count(settings: Sequence[_Settings], keys: Sequence[str]) -> int:
    return len({tuple(each.get(key) for key in keys) for each in settings})


def _flattened(value: Any, key: str = "") -> _Settings:
    if isinstance(value, list) and any(isinstance(each, dict) for each in value):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        return {key: _spelled(value)}
    parts = (_flattened(entry, f"{key}.{name}" if key else str(name)) for name, entry in value.items())
    return {name: text for part in parts for name, text in part.items()}


def _spelled(value: Any) -> str:
    """As on the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
