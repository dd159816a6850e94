"""Reading one run: its score, its costs and its logged metrics."""

import itertools
import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...core.errors import ConfigError, ScoutError, StorageError, did_you_mean
from ...core.files import require_version
from ...core.run.directory import FORMAT_VERSION, RunDirectory
from ...core.run.metrics import read_metrics
from ...core.run.stored_evaluations import StoredEvaluations
from ...core.text import read_text
from ..json_files import is_number, read_json_object
from ..labels import Label, read_label, scored_by
from ..training_returns import with_unbiased_returns


@dataclass
class Run:
    name: str
    label: Label | None
    summary: dict[str, Any]
    metric: str
    config: dict[str, Any] = field(default_factory=dict)
    rows: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    evaluation: str | None = None
    """The name of the stored evaluation that it is scored by, in place of its own."""
    evaluated_with: dict[str, Any] = field(default_factory=dict)

    @property
    def score(self) -> float:
        return float(self.summary[self.metric])

    @property
    def score_range(self) -> tuple[float, float] | None:
        """The label's range, unless the report is of another metric than the label's."""
        is_own_metric = self.metric == scored_by(self.label, self.summary)
        return self.label.score_range if self.label and is_own_metric else None

    @property
    def seconds(self) -> float | None:
        training = self.number("train_seconds")
        return None if training is None else float(training + (self.number("startup_seconds") or 0))

    def number(self, key: str) -> Any:
        """A number of the summary, or None."""
        return self.summary[key] if is_number(self.summary.get(key)) else None


def read_runs(
    directories: Mapping[str, Path], metric: str | None, evaluations: Sequence[str] = ()
) -> tuple[list[Run], dict[str, str]]:
    """The runs that have a score, and for each other one the reason why it is left out."""
    runs, left_out, keys = [], {}, set[str]()
    for (name, path), evaluation in itertools.product(
        directories.items(), dict.fromkeys(evaluations or [""])
    ):
        name += f" [{evaluation}]" if evaluation else ""
        try:
            label, summary = _read_result(RunDirectory(path))
            run = Run(printable(name), label, summary, metric or scored_by(label, summary))
            if evaluation:
                run = _scored_by_stored(run, RunDirectory(path), evaluation, metric)
            keys |= {key for key in run.summary if is_number(run.summary[key])}
            _require_score(run, RunDirectory(path))
            _add_config(run, RunDirectory(path))
            _add_metrics(run, RunDirectory(path).metrics_file)
            runs.append(run)
        except ScoutError as error:
            left_out[printable(name)] = printable(str(error))
    if metric and keys and metric not in keys:
        hint = did_you_mean(metric, keys) or f" They have: {', '.join(sorted(keys - {'format_version'}))}."
        raise ConfigError(f"No run's summary.json has a number for {metric!r}.{hint}")
    if not runs:
        more = f" ({len(left_out) - 1} more are left out too.)" if len(left_out) > 1 else ""
        raise ConfigError(f"No run can be reported. {next(iter(left_out.values()))}{more}")
    return runs, left_out


def printable(text: str) -> str:
    """Line breaks, other control characters and undecodable bytes are spelled out, as in `\\n`."""
    return "".join(
        ascii(each)[1:-1] if unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp") else each for each in text
    )


def _read_result(directory: RunDirectory) -> tuple[Label | None, dict[str, Any]]:
    if not os.access(directory.path, os.R_OK | os.X_OK):
        raise StorageError(f"Cannot read {directory.path}: Permission denied.")
    if (directory.path / "design.json").exists():
        raise ConfigError(f"{directory.path} is a reward design. Its candidates are the runs.")
    label = read_label(directory.path)
    if not directory.summary_file.exists():
        raise StorageError(f"{directory.path} has no summary.json: the run failed, or has only just begun.")
    summary = read_json_object(directory.summary_file)
    require_version(directory.summary_file, summary.get("format_version", 1), FORMAT_VERSION)
    return label, summary


def _scored_by_stored(run: Run, directory: RunDirectory, name: str, metric: str | None) -> Run:
    evaluations = StoredEvaluations(directory)
    if not evaluations.file(name).exists():
        hint = f" It has: {', '.join(evaluations.names())}." if evaluations.names() else ""
        raise ConfigError(f"{directory.path} has no evaluation named {name!r}.{hint}")
    stored = evaluations.read(name)
    if stored.get("steps") != run.summary.get("steps"):
        raise ConfigError(f"{directory.path} was trained further after the evaluation {name!r}. Repeat that.")
    results = {key: value for key, value in stored.items() if key.startswith("eval_")}
    # The other returns in the summary were earned on the run's own task.
    summary = {key: run.summary[key] for key in run.summary.keys() - {"normalized_score", "best_return"}}
    return replace(
        run,
        label=run.label and replace(run.label, score_range=None),
        summary=summary | results,
        metric=metric or "eval_return",
        evaluation=name,
        evaluated_with=stored["settings"],
    )


def _require_score(run: Run, directory: RunDirectory) -> None:
    value, file = run.summary.get(run.metric), directory.summary_file
    if is_number(value):
        return
    if value is not None:
        raise StorageError(f"{file} has {value!r:.40} for {run.metric}, which is not a finite number.")
    if run.summary.get("dataset") and not run.summary.get("env"):
        raise ConfigError(
            f"{directory.path} learned from a dataset without an environment, and its held-out error is not "
            "a score: it measures imitation, not return. Train it again with env= to evaluate it."
        )
    cause = ": the run is unfinished, or had eval_episodes=0" if run.metric == "eval_return" else ""
    raise ConfigError(f"{file} has no {run.metric}{cause}.")


def _add_config(run: Run, directory: RunDirectory) -> None:
    summary = run.summary
    if directory.config_file.exists():
        try:
            run.config = directory.read_config()
        except StorageError:
            if run.label is None:
                raise
    elif run.label is None:
        if not (summary.get("algo") and summary.get("env")):
            raise StorageError(f"{directory.path} has no config.yaml or label.json to say what was run.")
        run.config = {"algo": {"name": summary["algo"]}, **{k: summary.get(k) for k in ("env", "dataset")}}
        run.warnings.append(f"{directory.path} has no config.yaml, so its reward and settings are unknown.")
    unit = "evaluations" if "evaluations" in run.config else "steps"
    done, budget = run.number(unit), run.config.get(unit)
    if done is not None and budget and done < budget and run.config.get("target_return") is None:
        run.warnings.append(f"{directory.path} is scored after only {done:,} of its {budget:,} {unit}.")


def _add_metrics(run: Run, file: Path) -> None:
    try:
        run.rows = sorted(read_metrics(file), key=lambda row: row["steps"])
        skipped = sum(bool(line.strip()) for line in read_text(file).splitlines()) - len(run.rows)
    except StorageError as error:
        run.warnings.append(f"{error} The run is scored, but has no curve.")
        return
    if run.evaluation:  # those along the way were of another kind
        run.rows = [{key: row[key] for key in row if not key.startswith("eval_")} for row in run.rows]
    if skipped:
        run.warnings.append(f"{file} is damaged: the curves skip {skipped:,} of its lines.")
    if num_envs := run.config.get("num_envs") or run.number("num_envs"):
        run.rows = with_unbiased_returns(run.rows, num_envs)
