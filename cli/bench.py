"""`scoutrl bench`."""

import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from omegaconf import DictConfig

from ..benchmarks.jobs import Job, Places, finished_record, obstacle, run_job
from ..benchmarks.outcomes import Records, by_reason, cost, tables, write_results
from ..benchmarks.report import write_report
from ..benchmarks.suite import Suite, built_in_suites, read_suite
from ..core.errors import ConfigError, TrainingError, did_you_mean
from ..core.settings import checked
from .hydra_app import defaults_of, resolved, run_verb
from .launching import Failure, launch
from .work_folder import attempt

logger = logging.getLogger("scoutrl")


def main(arguments: Sequence[str]) -> None:
    run_verb("bench", bench, arguments)


def bench(config: DictConfig) -> None:
    values = resolved(config, "bench")
    if values["suite"] is None:
        raise ConfigError(f"Say which suite: a YAML file, or one of {', '.join(built_in_suites())}.")
    size = checked("size", values["size"], Literal["quick", "full"])
    suite = read_suite(str(values["suite"]), quick=size == "quick", seeds=_listed(values["seeds"]))
    _check_keys(suite)
    run_dir = Path(str(values["run_dir"] or f"runs/bench/{suite.file.stem}-{size}")).expanduser()
    places = Places(run_dir, Path(str(values["data"])).expanduser(), suite.file.parent)
    chosen = _matching(suite, values["only"])
    waiting = [job for job in chosen if not finished_record(job, places)]
    inputs = [job for job in suite.inputs_of(waiting) if not finished_record(job, places)]
    skipped = _held_up([*inputs, *waiting], {job.name: obstacle(job, places) for job in (*inputs, *waiting)})
    todo = [job for job in (*inputs, *waiting) if job.name not in skipped]
    print(f"{suite.file.stem}, {size}: {suite.description}".rstrip(": "))
    print(
        f"{len(chosen) - len(waiting)} of {len(chosen)} jobs are done. To do:\n{cost(todo)}"
        if todo
        else "Nothing is left to run."
    )
    print("".join(f"Skipping {line}\n" for line in by_reason(skipped)), flush=True)
    if checked("dry_run", values["dry_run"], bool):
        return
    failed = _run(todo, places, str(values["device"]))
    _publish(suite, size, places, {**skipped, **failed})
    if failed:
        lines = "".join(f"\n  {line}" for line in by_reason(failed))
        raise TrainingError(f"{len(failed)} of {len(todo)} jobs failed. Run it again to retry them.{lines}")


def _run(jobs: Sequence[Job], places: Places, device: str) -> dict[str, str]:
    """The inputs in order, then what can share the machines, then what is timed. Returns the failures."""
    work, failed = functools.partial(_work, places=places, device=device), dict[str, str]()
    inputs = [job for job in jobs if job.name.startswith("inputs/")]
    # The longest first, so that no worker is left with one at the end.
    shared = sorted(
        (job for job in jobs if job not in inputs and not job.alone), key=lambda job: -(job.minutes or 0)
    )
    for batch in [*([job] for job in inputs), shared, *([job] for job in jobs if job.alone)]:
        failed = _held_up(jobs, failed)
        batch = [job for job in batch if job.name not in failed]
        if batch and batch[0].alone:
            results = [attempt(functools.partial(work, batch[0]))]
        else:
            results = launch(work, batch)
        failed |= {
            job.name: each.message
            for job, each in zip(batch, results, strict=True)
            if isinstance(each, Failure)
        }
    return failed


def _work(job: Job, places: Places, device: str) -> None:
    logger.info("Running %s", job.name)
    run_job(job, places, device)


def _held_up(jobs: Sequence[Job], reasons: Mapping[str, str | None]) -> dict[str, str]:
    """`reasons`, and one for each job whose input has one."""
    found = {name: reason for name, reason in reasons.items() if reason}
    for job in jobs:
        for name in job.uses("inputs"):
            if f"inputs/{name}" in found:
                found.setdefault(job.name, found[f"inputs/{name}"])
    return found


def _publish(suite: Suite, size: str, places: Places, missing: Mapping[str, str]) -> None:
    """Everything that the folder holds of the suite, whichever command ran it."""
    records: Records = {job.name: record for job in suite.jobs if (record := finished_record(job, places))}
    file = places.runs / "results.json"
    write_results(file, {"suite": suite.file.stem, "size": size}, suite.jobs, records, missing)
    print("\n\n".join([*tables(suite.jobs, records), f"Wrote {file}"]))
    if runs := [job for job in suite.jobs if job.label and job.name in records]:
        machine = records[runs[0].name]["machine"]
        versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
        notes = [suite.description, f"On {machine['gpu'] or machine['cpu']}, with {versions}."]
        notes += [f"Not measured: {line}" for line in by_reason(missing)]
        folders, title = [places.runs / job.name for job in runs], f"{suite.file.stem}, {size} size"
        try:
            page = write_report(folders, places.runs / "report", title=title, notes=list(filter(None, notes)))
            print(f"Wrote {page}")
        except ConfigError as error:
            logger.warning(f"There is no report. {error}")


def _check_keys(suite: Suite) -> None:
    for job in (job for job in (*suite.inputs, *suite.jobs) if job.kind != "measure"):
        known = defaults_of("collect" if job.kind == "collect" else "train")
        for key in job.keys:
            if key.partition(".")[0] not in known:
                hint = did_you_mean(
                    key, [*known, "seeds", "library", "minutes", "metric", "range", "methods"]
                )
                raise ConfigError(f"{suite.file}: {job.name} has an unknown key, {key!r}.{hint}")


def _matching(suite: Suite, only: Any) -> list[Job]:
    words = [str(word).lower().replace(" ", "_") for word in _listed(only)] or [""]
    if not suite.jobs:
        raise ConfigError(f"{suite.file} has no tasks or measurements at this size.")
    if not (matching := [job for job in suite.jobs if any(word in job.name.lower() for word in words)]):
        names = dict.fromkeys("/".join(job.name.split("/")[:2]) for job in suite.jobs)
        raise ConfigError(f"No job's name contains {only!r}. At this size they are: {', '.join(names)}.")
    return matching


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]
