"""`scoutrl bench`."""

import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from ...benchmarks.harness.job_process import run_job
from ...benchmarks.harness.jobs import Job
from ...benchmarks.harness.suite import Suite, built_in_suites, checked_seeds, read_suite
from ...benchmarks.harness.suite_folder import Record, SuiteFolder, write_results
from ...benchmarks.harness.suite_tables import by_reason, cost, tables
from ...benchmarks.labels import write_label
from ...benchmarks.report import write_report
from ...core.errors import ConfigError, TrainingError, did_you_mean
from ...core.files import move_aside
from ...core.settings import checked
from ..hydra_app import defaults_of, verb_main
from ..launch import Failure, attempt, launch
from ..registry import METHODS, choose
from . import collect, train

logger = logging.getLogger("scoutrl")
_SUITES_OWN_KEYS = ("seeds", "library", "minutes", "metric", "range", "methods", "needs", "slower", "quick")


@verb_main("bench")
def main(values: dict[str, Any]) -> None:
    if values["suite"] is None:
        raise ConfigError(f"Say which suite: a YAML file, or one of {', '.join(built_in_suites())}.")
    size = checked("size", values["size"], Literal["quick", "full"])
    suite = read_suite(str(values["suite"]), quick=size == "quick")
    _check_keys(suite)
    run_dir = Path(str(values["run_dir"] or f"runs/bench/{suite.file.stem}-{size}")).expanduser()
    fresh, allow_code_change, dry_run = (
        checked(key, values[key], bool) for key in ("fresh", "allow_code_change", "dry_run")
    )
    folder = SuiteFolder(
        run_dir, Path(str(values["data"])).expanduser(), suite.file.parent, allow_code_change
    )
    chosen = _chosen(suite, values["seeds"], values["only"])
    if fresh and not dry_run:
        _start_again(folder, suite, chosen, is_whole=values["only"] is None and values["seeds"] is None)
    waiting = [job for job in chosen if fresh or not folder.is_done(job)]
    skipped = {job.name: reason for job in waiting if (reason := folder.obstacle(job))}
    todo = [job for job in waiting if job.name not in skipped]
    inputs = {each.name: each for job in todo for each in job.inputs if not folder.is_done(each)}
    todo = [*inputs.values(), *todo]
    print(f"{suite.file.stem}, {size}: {suite.description}".rstrip(": "))
    done = f"{len(chosen) - len(waiting)} of {len(chosen)} jobs are done."
    print(f"{done} To do:\n{cost(todo)}" if todo else f"{done} Nothing is left to run.")
    print("".join(f"Skipping {line}\n" for line in by_reason(skipped)), flush=True)
    changed = {job.name: files for job in todo if (files := folder.changed_files(job))}
    for line in by_reason({name: f"{', '.join(files)} changed" for name, files in changed.items()}):
        print(f"Starting afresh: {line}", flush=True)
    if dry_run:
        return
    try:
        failed = _run(todo, folder, str(values["device"]))
    except (KeyboardInterrupt, SystemExit):
        logger.warning("Stopped. Run it again to resume.")
        raise
    _publish(suite, size, folder, skipped | failed)
    if failed:
        lines = "".join(f"\n  {line}" for line in by_reason(failed))
        raise TrainingError(f"{len(failed)} of {len(todo)} jobs failed. Run it again to retry them.{lines}")


def _start_again(folder: SuiteFolder, suite: Suite, chosen: Sequence[Job], *, is_whole: bool) -> None:
    needed = (Path.cwd(), suite.file, folder.data)
    holds_users_files = any(path.resolve().is_relative_to(folder.path.resolve()) for path in needed)
    if is_whole and folder.path.exists() and not holds_users_files:
        print(f"Moved the earlier results to {move_aside(folder.path)}.")
        return
    for job in chosen:
        folder.replace(job)


def _run(jobs: Sequence[Job], folder: SuiteFolder, device: str) -> dict[str, str]:
    """The inputs in order, then what can share the machines, then what is timed. Returns the failures."""
    work, failed = functools.partial(_work, folder=folder, device=device), dict[str, str]()
    inputs = [job for job in jobs if job.name.startswith("inputs/")]
    # The longest first, so that no worker is left with one at the end.
    shared = sorted(
        (job for job in jobs[len(inputs) :] if not job.alone), key=lambda job: -(job.minutes or 0)
    )
    for batch in [*([job] for job in inputs), shared, *([job] for job in jobs if job.alone)]:
        failed |= {job.name: failed[each.name] for job in batch for each in job.inputs if each.name in failed}
        ready = [job for job in batch if job.name not in failed]
        is_timed = any(job.alone for job in ready)
        results = [attempt(functools.partial(work, *ready))] if is_timed else launch(work, ready)
        failed |= {
            job.name: each.message
            for job, each in zip(ready, results, strict=True)
            if isinstance(each, Failure)
        }
    return failed


def _work(job: Job, folder: SuiteFolder, device: str) -> None:
    logger.info("Running %s", job.name)
    run_job(job, folder, device, {"train": train.main, "collect": collect.main})


def _publish(suite: Suite, size: str, folder: SuiteFolder, reasons: Mapping[str, str]) -> None:
    """Everything that the folder holds of the suite, whichever command ran it."""
    jobs, file = folder.with_other_seeds(suite.jobs), folder.path / "results.json"
    done = {job.name: folder.record(job) for job in jobs if folder.is_done(job)}
    missing = {
        job.name: reasons.get(job.name) or folder.record(job).get("error", "not run yet")
        for job in jobs
        if job.name not in done
    }
    write_results(file, {"suite": suite.file.stem, "size": size}, jobs, done, missing)
    print("\n\n".join([*tables(jobs, done), f"Wrote {file}"]))
    if labels := {job.name: job.label for job in jobs if job.label and job.name in done}:
        for name, label in labels.items():
            write_label(folder.path / name, **vars(label))  # `metric` and `range` may have changed
        notes = [suite.description, *dict.fromkeys(_hardware(done[name]) for name in labels)]
        notes = [*filter(None, notes), *(f"Not measured: {line}" for line in by_reason(missing))]
        runs, title = [folder.path / name for name in labels], f"{suite.file.stem}, {size} size"
        try:
            print(f"Wrote {write_report(runs, folder.path / 'report', title=title, notes=notes)}")
        except ConfigError as error:
            logger.warning(f"There is no report. {error}")


def _hardware(record: Record) -> str:
    machine, on_gpu = record["machine"], str(record["summary"].get("device")).startswith("cuda")
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return f"On {machine['gpu' if on_gpu else 'cpu']}, with {versions}."


def _check_keys(suite: Suite) -> None:
    """Whatever can be told before anything runs."""
    known = {verb: defaults_of(verb) for verb in ("train", "collect")}
    jobs = {
        each.name.rpartition("/seed")[0] or each.name: each
        for job in suite.jobs
        for each in (*job.inputs, job)
    }
    for name, job in jobs.items():
        try:
            if job.kind == "sb3":
                from ...benchmarks.peers.sb3_run import shared_config

                shared_config(job.keys)
            for key in job.keys if job.kind in known else ():
                if key.partition(".")[0] not in known[job.kind]:
                    hint = did_you_mean(key, [*known[job.kind], *_SUITES_OWN_KEYS])
                    raise ConfigError(f"There is no key {key!r}.{hint}")
            if job.kind == "train" and "algo._target_" not in job.keys:
                settings = {
                    key[5:]: each
                    for key, each in job.keys.items()
                    if key.startswith("algo.") and each is not None
                }
                choose("algo", str(job.keys.get("algo", "ppo")), METHODS).Config(**settings)
        except ConfigError as error:
            raise ConfigError(f"{suite.file}: {name}: {error}") from None


def _chosen(suite: Suite, seeds: Any, only: Any) -> list[Job]:
    if not (jobs := suite.jobs):
        raise ConfigError(f"{suite.file} has no tasks or measurements at this size.")
    if seeds is not None:
        seeded = (job.with_seed(seed) if job.label else job for job in jobs for seed in checked_seeds(seeds))
        jobs = list({job.name: job for job in seeded}.values())
    words = [
        str(word).lower().replace(" ", "_") for word in (only if isinstance(only, list) else [only or ""])
    ]
    if not (matching := [job for job in jobs if any(word in job.name.lower() for word in words)]):
        names = dict.fromkeys("/".join(job.name.split("/")[:2]) for job in jobs)
        raise ConfigError(f"No job's name contains {only!r}. At this size they are: {', '.join(names)}.")
    return matching
