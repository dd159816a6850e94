"""The training loop around any learner: budget, logging, evaluation, checkpoints and stopping."""

import contextlib
import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ...core.errors import TrainingError
from ...core.run import clock
from ...core.run.progress import Progress
from ...core.run.signals import DeferredStop
from ...core.seeding import GlobalGenerators, branch
from .evaluation import Evaluation
from .learner import Learner, Plan, RunOptions, Stage
from .monitoring import Monitor
from .run import Run

_SECONDS_TO_FINISH = 10.0
"""After a stop signal, an iteration gets this long, or three times as long as the one before it."""


class TrainingLoop:
    """One call of `learn`."""

    def __init__(self, learner: Learner, run: Run, plan: Plan, options: RunOptions) -> None:
        self.learner, self.run, self.plan, self.options = learner, run, plan, options
        self.distributed, self.unit = run.distributed, learner.budget_unit
        self.budget = plan.stages[-1].end
        self.last_metrics: dict[str, float] = {}
        self._monitor: Monitor | None = None
        self._evaluation: Evaluation | None = None  # of the policy as it stands
        self._last_speeds: dict[str, float] = {}
        self._last_seconds = 0.0
        self._saved_at = 0.0

    def learn(self) -> dict[str, Any]:
        """Returns the run's summary."""
        learner, run, options = self.learner, self.run, self.options
        self.distributed.require_same(run.settings | options.recorded() | {self.unit: self.budget})
        with contextlib.ExitStack() as self._resources:
            if run.directory and self.distributed.is_rank_zero:
                self._resources.enter_context(run.directory.locked())
            run.catch_up(learner)
            if run.failure is not None:
                raise TrainingError(
                    "This learner's last iteration failed, so it cannot go on."
                ) from run.failure
            self._progress = Progress(
                learner.budget_spent,
                self.budget,
                enabled=options.progress and self.distributed.is_rank_zero,
                unit=self.unit,
                score=learner.progress_metric.removeprefix("episode_"),
            )
            with contextlib.closing(self._progress):
                if self._is_finished():
                    self._say_why_finished()
                else:
                    run.write_config(
                        {"device": str(learner.device), **options.recorded(), **self.plan.config}
                    )
                    self._train()
            if run.stored.get("identity") != run.identity:  # it had none, or other code was allowed
                run.write_config(run.stored)
            if not self.distributed.on_rank_zero(lambda: run.is_published(learner, options.eval_episodes)):
                self._finish()
        return dict(run.summary)

    def _train(self) -> None:
        learner, run, stages = self.learner, self.run, self.plan.stages
        spent = learner.budget_spent
        start = f"Resuming from {self.unit[:-1]} {spent:,}" if spent else f"Training {run.name}"
        place = f", into {run.directory.path}" if run.directory else ""
        self._progress.say(f"{start} for {self.plan.description}{place}.")
        self._open_log()
        # A new run saves after its first iteration, so that an unusable directory shows at once.
        self._saved_at = time.monotonic() if spent else -math.inf
        with DeferredStop(enabled=run.directory is not None) as stop:
            for start_of_stage, stage in zip([0, *(each.end for each in stages)], stages, strict=False):
                if not self._train_stage(start_of_stage, stage, stop):
                    break
            self._save()
            if stop.received:
                place = f"{self.unit[:-1]} {learner.budget_spent:,}"
                self._progress.say(f"{stop.received.name}: saved at {place}. Run it again to resume.")

    def _train_stage(self, start: int, stage: Stage, stop: DeferredStop) -> bool:
        """Whether training goes on to the next stage."""
        learner, options = self.learner, self.options
        if learner.budget_spent < stage.end:
            self._begin(stage)
        while (before := learner.budget_spent) < stage.end:
            with stop.waiting_at_most(max(_SECONDS_TO_FINISH, 3 * self._last_seconds)):
                metrics = self.last_metrics = self._iterate(max(before - start, 0) / (stage.end - start))
                is_evaluated = self._has_crossed(before, options.eval_every) and not self._is_finished()
                if is_evaluated and options.eval_episodes:
                    metrics |= learner.evaluation_metrics(self._evaluate())
            is_over = self._is_finished()
            is_preparing = learner.budget_spent == before and bool(metrics)  # as while a model is fitted
            is_due = is_preparing or self._has_crossed(before, options.log_every)
            if is_over or is_due or self._evaluation is not None:
                metrics |= learner.logged_metrics()
                is_over |= self._report(metrics)
            if self._monitor and self._has_crossed(before, options.video_every):
                self._monitor.record_video(learner)
            speed = self.run.speed(self.unit)  # 0 at first, since that iteration compiles kernels
            self._progress.update(learner.budget_spent, speed, metrics.get(learner.progress_metric))
            if not is_over and self._is_checkpoint_due():
                self._save()
            for received in filter(None, self.distributed.gather(stop.received)):
                stop.received, is_over = received, True
            if is_over:
                return False
        return True

    def _begin(self, stage: Stage) -> None:
        with self.run.generators.active(self.learner.device):
            metrics = stage.begin()
        if metrics is not None:
            if metrics:
                self._write_metrics(metrics)
            self.run.expect_compilation(self.learner.device)
            self._save()

    def _iterate(self, progress: float) -> dict[str, float]:
        learner, run, counters = self.learner, self.run, self.run.counters
        self._evaluation = None
        before, started = learner.budget_spent, clock.now()
        try:
            with run.generators.active(learner.device):
                metrics, steps = learner.advance(progress)
        except BaseException as error:
            if isinstance(error, TrainingError):
                kept = (
                    run.directory
                    and run.has_checkpoint
                    and f" The last checkpoint in {run.directory.path} is kept."
                )
                error.args = (f"Stopped after {before:,} {self.unit}. {error}{kept or ''}",)
            run.note_failure(error)
            raise
        seconds = self._last_seconds = max(clock.now() - started, 1e-9)
        counters.steps += steps
        spent = learner.budget_spent - before
        self._last_speeds = {"steps": steps / seconds, self.unit: spent / seconds}
        if run.cold_iterations:
            run.cold_iterations -= 1
            run.startup_seconds += seconds
        else:
            counters.timed_steps += steps
            counters.timed_evaluations += spent if self.unit == "evaluations" else 0
            counters.train_seconds += seconds
        return metrics

    def _evaluate(self) -> Evaluation:
        # With generators of its own, so that how often a run is evaluated changes nothing that it learns.
        with GlobalGenerators(branch(self.run.seed, "evaluation")).active(self.learner.device):
            self._evaluation = self.learner.run_evaluation(self.options.eval_episodes)
        return self._evaluation

    def _finish(self) -> None:
        evaluation = self._evaluation  # training may have stopped because of it
        self._open_log()
        if evaluation is None and self.options.eval_episodes:
            evaluation = self._evaluate()
            self._report(self.learner.evaluation_metrics(evaluation))
            self.run.save(self.learner)
        if evaluation is not None:
            self._progress.say(f"Evaluation: {evaluation}")
        self.run.publish(self.learner, evaluation, self._speeds())

    def _has_reached_target(self) -> bool:
        target = self.options.target_return
        return target is not None and self.learner.has_reached(target)

    def _is_finished(self) -> bool:
        return self.learner.budget_spent >= self.budget or self._has_reached_target()

    def _say_why_finished(self) -> None:
        spent, unit = self.learner.budget_spent, self.unit
        if self._has_reached_target():
            self._progress.say(f"The target return was reached at {unit[:-1]} {spent:,}.")
        elif directory := self.run.directory:
            self._progress.say(f"{directory.path} already has {spent:,} {unit}. Raise {unit} to extend it.")

    def _has_crossed(self, before: int, interval: int) -> bool:
        return interval > 0 and self.learner.budget_spent // interval > before // interval

    def _is_checkpoint_due(self) -> bool:
        return self.distributed.on_rank_zero(
            lambda: time.monotonic() - self._saved_at >= self.options.checkpoint_seconds
        )

    def _save(self) -> None:
        started, interval = time.monotonic(), self.options.checkpoint_seconds
        self.run.save(self.learner)
        self.run.publish(self.learner, None, self._speeds())
        self._saved_at = time.monotonic()
        if interval >= 1:  # saving a huge replay must not dominate the run
            self._saved_at += max(0.0, 10 * (self._saved_at - started) - interval)

    def _speeds(self) -> dict[str, float]:
        speeds = {
            f"{unit}_per_second": self.run.speed(unit) or self._last_speeds.get(unit, 0.0)
            for unit in ("steps", self.unit)
        }
        return {"train_seconds": self.run.counters.train_seconds, **speeds}

    def _open_log(self) -> None:
        if self.run.directory and self._monitor is None and self.distributed.is_rank_zero:
            self._monitor = Monitor(self.run, self.options, self._resources)

    def _write_metrics(self, metrics: Mapping[str, float]) -> dict[str, float]:
        row, steps = {**metrics, **self._speeds()}, self.run.counters.steps
        if self._monitor:
            self._monitor.write(row)
        return {"steps": steps, **row}

    def _report(self, metrics: Mapping[str, float]) -> bool:
        """Log a row, and return whether the callback asks to stop."""
        row = self._write_metrics(metrics)
        return self.distributed.on_rank_zero(lambda: self._asks_to_stop(row))

    def _asks_to_stop(self, row: dict[str, float]) -> bool:
        try:
            answer = None if self.options.callback is None else self.options.callback(row)
        except Exception:
            # The fault is not the learner's, so its work is worth keeping. Other processes could not join in.
            if self.distributed.world_size == 1:
                self._save()
            raise
        # Only a real True, since a callback such as `lambda row: file.write(...)` returns a number.
        return isinstance(answer, bool | np.bool_ | torch.BoolTensor) and bool(answer)
