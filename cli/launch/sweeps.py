"""Running a sweeper's jobs through `launch`, and reporting how they went."""

import contextlib
import functools
import logging
import math
import shutil
import sys
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, run_job
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from hydra.utils import get_class
from omegaconf import DictConfig, OmegaConf, open_dict

from ...core.errors import TrainingError
from ..configs import CONFIGS
from ..overrides import opened
from .scheduling import launch
from .task import Failure, Task

logger = logging.getLogger("scoutrl")
_PLUGIN_FOLDER = str(Path(__file__).with_name("plugin"))
_PLUGIN = "hydra_plugins.scoutrl_launcher.ScoutLauncher"
_OPTUNA_DEFAULTS = {"direction": "maximize", "max_failure_rate": 1.0}


def swept_keys() -> frozenset[str]:
    """The keys that the current job's sweep varies. Outside a sweep there are none."""
    return frozenset(getattr(HydraConfig.get().runtime, "swept_keys", ()))


@contextlib.contextmanager
def serving_sweeps() -> Iterator[None]:
    """Offer our launchers to Hydra, and report on any sweep that it runs inside the block."""
    if _PLUGIN_FOLDER not in sys.path:
        sys.path.append(_PLUGIN_FOLDER)
    plugins = Plugins.instance()  # first, or another plugin's config of the same name would replace ours
    plugins.register(get_class(_PLUGIN))
    store = ConfigStore.instance()
    launchers = yaml.safe_load((CONFIGS / "launchers.yaml").read_text(encoding="utf-8"))
    for kind, options in launchers.items():
        store.store(group="hydra/launcher", name=kind, node={"_target_": _PLUGIN, "kind": kind, **options})
    if optuna := store.repo["hydra"]["sweeper"].get("optuna.yaml"):
        optuna.node.merge_with(_OPTUNA_DEFAULTS)
    Sweep.started.clear()
    try:
        yield
    except ValueError:
        # Optuna's complaint that it has no best trial says less than the trials' own messages.
        if not any(sweep.has_only_failures() for sweep in Sweep.started):
            raise
    finally:
        for sweep in Sweep.started:
            sweep.remove_saved_config()
    for sweep in Sweep.started:
        sweep.report()


class Sweep(Launcher):
    """The launcher that Hydra's sweepers see. No run's failure stops the others."""

    started: ClassVar[list["Sweep"]] = []

    def __init__(self, **options: Any) -> None:
        self._results: dict[tuple[str, ...], Any] = {}

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._context, self._function, self._config = hydra_context, task_function, config
        self._is_search = config.hydra.sweeper._target_.endswith(".OptunaSweeper")
        if self._is_search:  # they would repeat each failure
            logging.getLogger("hydra_plugins.hydra_optuna_sweeper").setLevel(logging.CRITICAL)
            logging.getLogger("optuna").setLevel(logging.ERROR)
        self.started.append(self)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        self.remove_saved_config()
        jobs = [tuple(map(opened, overrides)) for overrides in job_overrides]
        # The same settings name the same run, which two workers could not share.
        numbers = {
            job: number for number, job in enumerate(jobs, initial_job_idx) if job not in self._results
        }
        composed = [self._compose(job, number) for job, number in numbers.items()]
        self._note_swept_keys(composed)
        begun = Path(self._config.hydra.sweep.dir, f".fresh-{uuid.uuid4().hex}").absolute()
        run = functools.partial(_run, Singleton.get_state(), self._context, self._function, begun)
        HydraConfig.instance().set_config(self._config)
        try:
            results = launch(run, composed)
        finally:
            HydraConfig.instance().cfg = None
            shutil.rmtree(begun, ignore_errors=True)
        for job, result in zip(numbers, results, strict=True):
            if self._is_search and not isinstance(result, Failure) and not _is_score(result):
                result = Failure(f"Its score is {result}, and a search needs a number.")
            self._results[job] = result
            if self._is_search:
                self._report_trial(job, result)
        return [self._job_return(job) for job in jobs]

    def remove_saved_config(self) -> None:
        """Hydra saves the whole command, and a URL in it may hold a password. Each run has its own config."""
        with contextlib.suppress(OSError):
            Path(self._config.hydra.sweep.dir, "multirun.yaml").unlink()

    def has_only_failures(self) -> bool:
        return bool(self._results) and self._failures() == self._results

    def report(self) -> None:
        if self._is_search and self._results and not self.has_only_failures():
            self._report_best()
        elif failures := self._failures():
            raise TrainingError(self._describe(failures))

    def _compose(self, job: Sequence[str], number: int) -> DictConfig:
        config = self._context.config_loader.load_sweep_config(self._config, list(job))
        with open_dict(config):
            config.hydra.job.id, config.hydra.job.num = number, number
        return config

    def _given_keys(self, *, swept: bool) -> set[str]:
        """The keys that the command or its config gives with several values, or else with one."""
        hydra = self._config.hydra
        given: Any = OmegaConf.to_container(hydra.overrides.task)
        given += [f"{key}={value}" for key, value in (hydra.sweeper.get("params") or {}).items()]
        parsed = OverridesParser.create().parse_overrides(given)
        return {each.key_or_group for each in parsed if each.is_sweep_override() == swept}

    def _note_swept_keys(self, composed: Sequence[DictConfig]) -> None:
        keys = self._given_keys(swept=True)
        values: list[Any] = [OmegaConf.to_container(config) for config in composed]
        for each in values:  # a swept config file varies keys that the command does not name
            keys |= {key for key in each if key != "hydra" and each[key] != values[0].get(key)}
        for config in composed:
            with open_dict(config.hydra.runtime):
                config.hydra.runtime.swept_keys = sorted(keys)

    def _job_return(self, job: tuple[str, ...]) -> JobReturn:
        result = self._results[job]
        if isinstance(result, Failure) and self._is_search:
            return _FailedTrial(overrides=job, status=JobStatus.FAILED, _return_value=result)
        # The basic sweeper would end at the first failure that it was shown.
        value = None if isinstance(result, Failure) else result
        return JobReturn(overrides=job, status=JobStatus.COMPLETED, _return_value=value)

    def _failures(self) -> dict[tuple[str, ...], Failure]:
        return {job: result for job, result in self._results.items() if isinstance(result, Failure)}

    def _label(self, job: Sequence[str]) -> str:
        """The settings in which a run differs from others."""
        own = [each for each in job if not all(each in other for other in self._results)]
        return " ".join(each.lstrip("+") for each in own)

    def _describe(self, failures: dict[tuple[str, ...], Failure]) -> str:
        labels: dict[str, list[str]] = {}
        for job, failure in failures.items():
            labels.setdefault(failure.message, []).append(self._label(job))
        if len(labels) == 1 and len(failures) == len(self._results):
            return next(iter(labels))
        causes = "".join(f"\n  {'; '.join(names)}: {message}" for message, names in labels.items())
        return f"{len(failures)} of {len(self._results)} runs failed.{causes}"

    def _report_trial(self, job: Sequence[str], result: Any) -> None:
        fixed = self._given_keys(swept=False)
        overrides = [each.lstrip("+") for each in job]
        settings = " ".join(each for each in overrides if each.partition("=")[0] not in fixed)
        outcome = f"failed. {result.message}" if isinstance(result, Failure) else result
        logger.info("Trial %d (%s): %s", len(self._results), settings, outcome)

    def _report_best(self) -> None:
        file = Path(self._config.hydra.sweep.dir, "optimization_results.yaml")
        found = yaml.safe_load(file.read_text(encoding="utf-8"))
        if "best_params" in found:
            best = found["best_params"] = {
                key.lstrip("+"): value for key, value in found["best_params"].items()
            }
            file.write_text(yaml.safe_dump(found, sort_keys=False), encoding="utf-8")
            settings = " ".join(f"{key}={value}" for key, value in best.items())
            print(f"Best: {found['best_value']:.5g} with {settings}. See {file}.")


class _FailedTrial(JobReturn):
    """Raises its message without the command line that Hydra would print first."""

    @property
    def return_value(self) -> Any:
        raise TrainingError(self._return_value.message)

    @return_value.setter
    def return_value(self, value: Any) -> None:
        self._return_value = value


def _is_score(result: Any) -> bool:
    return isinstance(result, int | float) and not math.isnan(result)


def _run(
    hydra_state: Any, context: HydraContext, function: TaskFunction, begun: Path, config: DictConfig
) -> Any:
    if Task.in_worker:
        Singleton.set_state(hydra_state)
    if config.get("fresh") is True:  # a job that is launched again or requeued resumes what it began
        try:
            (begun / str(config.hydra.job.num)).mkdir(parents=True)
        except FileExistsError:
            config.fresh = False
    done = run_job(function, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
    if done.status == JobStatus.FAILED:
        raise done._return_value
    return done.return_value
