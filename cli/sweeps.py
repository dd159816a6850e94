"""Running a sweeper's jobs through `launch`, and reporting how they went."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus, run_job
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict

from ..core.errors import TrainingError
from .launching import Failure, launch

logger = logging.getLogger("scoutrl")


class Sweep:
    """What a sweeper gets in place of its launcher. No run's failure stops the others."""

    def __init__(self, complete_override: Callable[[str], str]) -> None:
        self._complete_override = complete_override
        self._config: DictConfig | None = None
        self._results: dict[tuple[str, ...], Any] = {}
        self._is_search = False

    @contextlib.contextmanager
    def in_charge(self) -> Iterator[None]:
        """Serve any sweep that Hydra starts inside the block, and then report on it."""
        with mock.patch.object(Plugins.instance(), "instantiate_launcher", self._set_up):
            try:
                yield
            except ValueError:
                # Optuna's complaint that it has no best trial says less than the trials' own messages.
                if not (self._is_search and self._results and self._failures() == self._results):
                    raise
        failures = self._failures()
        if self._is_search and len(failures) < len(self._results):
            self._report_best()
        elif failures:
            raise TrainingError(self._describe(failures))

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        assert self._config is not None
        jobs = [tuple(map(self._complete_override, overrides)) for overrides in job_overrides]
        # The same settings name the same run, which two workers could not share.
        numbers = {
            job: number for number, job in enumerate(jobs, initial_job_idx) if job not in self._results
        }
        configs = [self._compose(job, number) for job, number in numbers.items()]
        HydraConfig.instance().set_config(self._config)
        try:
            results = launch(functools.partial(_run, self._context, self._function), configs)
        finally:
            HydraConfig.instance().cfg = None
        for job, result in zip(numbers, results, strict=True):
            if self._is_search and not isinstance(result, Failure) and not _is_score(result):
                result = Failure(f"Its score is {result}, and a search needs a number.")
            self._results[job] = result
            if self._is_search:
                self._report_trial(job, result)
        return [self._job_return(job) for job in jobs]

    def _set_up(
        self, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> "Sweep":
        self._context, self._function, self._config = hydra_context, task_function, config
        self._is_search = config.hydra.sweeper._target_.endswith(".OptunaSweeper")
        if self._is_search:  # they would repeat each failure
            logging.getLogger("hydra_plugins.hydra_optuna_sweeper").setLevel(logging.CRITICAL)
            logging.getLogger("optuna").setLevel(logging.ERROR)
        return self

    def _compose(self, job: Sequence[str], number: int) -> DictConfig:
        assert self._config is not None
        config = self._context.config_loader.load_sweep_config(self._config, list(job))
        with open_dict(config):
            config.hydra.job.id, config.hydra.job.num = number, number
        return config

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
        assert self._config is not None
        given: Any = OmegaConf.to_container(self._config.hydra.overrides.task)
        parsed = OverridesParser.create().parse_overrides(given)
        fixed = {each.get_key_element() for each in parsed if not each.is_sweep_override()}
        settings = " ".join(each.lstrip("+") for each in job if each.partition("=")[0] not in fixed)
        outcome = f"failed. {result.message}" if isinstance(result, Failure) else result
        logger.info("Trial %d (%s): %s", len(self._results), settings, outcome)

    def _report_best(self) -> None:
        assert self._config is not None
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


def _run(context: HydraContext, function: TaskFunction, config: DictConfig) -> Any:
    done = run_job(function, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
    if done.status == JobStatus.FAILED:
        raise done._return_value
    return done.return_value
