"""The loop around a search: budget, logging, checkpoints and stopping."""

import contextlib
import dataclasses
import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...core.errors import StorageError, TrainingError
from ...core.metrics import MetricsLog
from ...core.progress import Progress
from ...core.run_directory import RunDirectory
from ...core.settings import plain
from ...core.signals import DeferredStop
from ..evaluation import Evaluation, evaluate
from ..runner import Callback, asks_to_stop, evaluation_summary
from .policy_archive import FILE_NAME

if TYPE_CHECKING:
    from .policy_search import PolicySearch

_DEFAULT_METRIC_ROWS = 200


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """The arguments of `PolicySearch.learn`. None of them changes what a generation does."""

    evaluations: int
    eval_episodes: int
    target_return: float | None
    log_every: int | None
    checkpoint_seconds: float


@dataclass
class Counters:
    steps: int = 0
    timed_steps: int = 0
    timed_evaluations: int = 0
    train_seconds: float = 0.0


class SearchRunner:
    def __init__(
        self, owner: "PolicySearch", directory: RunDirectory | None, default_budget: int, started: float
    ):
        self.owner, self.directory, self.default_budget = owner, directory, default_budget
        self.counters = Counters()
        self._summary: dict[str, Any] = {}
        self._checkpoint_stamp: tuple[int, int] | None = None
        self._is_cold = True  # the first generation compiles kernels
        self._catch_up()
        self.startup_seconds = time.perf_counter() - started

    def learn(
        self, options: SearchOptions, callback: Callback | None, *, show_progress: bool
    ) -> dict[str, Any]:
        owner, directory = self.owner, self.directory
        with directory.locked() if directory else contextlib.nullcontext():
            self._catch_up()
            progress = Progress(
                owner.evaluations,
                options.evaluations,
                enabled=show_progress,
                unit="evaluations",
                score="coverage",
            )
            with contextlib.closing(progress):
                if not self._is_finished(options):
                    self._search(options, callback, progress)
                elif directory:
                    progress.say(f"{directory.path} has finished, at {owner.evaluations:,} evaluations.")
            if not self._is_summarised(options):
                evaluation = None
                if options.eval_episodes:
                    env = owner.population.env
                    evaluation = evaluate(owner.policy, env, options.eval_episodes, seed=owner.seed)
                    progress.say(f"The best policy: {evaluation}")
                self._publish(evaluation)
        return dict(self._summary)

    def _search(self, options: SearchOptions, callback: Callback | None, progress: Progress) -> None:
        owner, directory = self.owner, self.directory
        self.default_budget = options.evaluations
        log_every = options.log_every or max(1, options.evaluations // _DEFAULT_METRIC_ROWS)
        start = (
            f"Resuming from {owner.evaluations:,}" if owner.evaluations else f"Running {owner.search.name}"
        )
        place = f", into {directory.path}" if directory else ""
        progress.say(f"{start} for {options.evaluations:,} evaluations in all{place}.")
        with contextlib.ExitStack() as stack:
            log = None
            if directory:
                directory.write_config(
                    owner.settings() | {"device": str(owner.device)} | dataclasses.asdict(options)
                )
                log = stack.enter_context(
                    contextlib.closing(MetricsLog(directory.metrics_file, self.counters.steps))
                )
            stop = stack.enter_context(DeferredStop(enabled=directory is not None))
            # A new run saves after its first generation, so that an unusable directory shows at once.
            saved_at = time.monotonic() if owner.evaluations else -math.inf
            finished = False
            while not (finished or stop.received):
                before = owner.evaluations
                speed = self._generation()
                finished = self._is_finished(options)
                if finished or owner.evaluations // log_every > before // log_every:
                    row = self._metrics() | {
                        name: float(value) for name, value in owner.search.metrics().items()
                    }
                    if log:
                        log.write(self.counters.steps, row)
                    finished |= asks_to_stop(callback, {"steps": self.counters.steps, **row}, self._save)
                    progress.update(
                        owner.evaluations, row["evaluations_per_second"] or speed, row["coverage"]
                    )
                if time.monotonic() - saved_at >= options.checkpoint_seconds and not finished:
                    self._save()
                    saved_at = time.monotonic()
            self._save()
            if finished and owner.search.metrics().get("reward_archive_size") == 0:
                progress.say("No return was above algo.rewarded_above, so no emitter ever ran.")
            if stop.received:
                progress.say(f"{stop.received.name}: saved at {owner.evaluations:,}. Run it again to resume.")

    def _generation(self) -> float:
        """Returns its own speed, in evaluations a second."""
        owner, counters = self.owner, self.counters
        started, before = time.perf_counter(), owner.evaluations
        try:
            steps = owner.generation()
        except BaseException as error:
            if isinstance(error, TrainingError):
                kept = self.directory and self._checkpoint_stamp and " The last checkpoint is kept."
                error.args = (f"Stopped after {before:,} evaluations. {error}{kept or ''}",)
            self._checkpoint_stamp = None  # so that the next `learn` goes back to the checkpoint
            raise
        seconds = time.perf_counter() - started
        counters.steps += steps
        if self._is_cold:
            self._is_cold = False
            self.startup_seconds += seconds
        else:
            counters.timed_steps += steps
            counters.timed_evaluations += owner.evaluations - before
            counters.train_seconds += seconds
        return (owner.evaluations - before) / seconds

    def _is_finished(self, options: SearchOptions) -> bool:
        target, returns = options.target_return, self.owner.scoreboard.elites.fitness
        return self.owner.evaluations >= options.evaluations or (
            target is not None and (returns >= target).any()
        )

    def _is_summarised(self, options: SearchOptions) -> bool:
        files = [self.directory.policy_file, self.directory.path / FILE_NAME] if self.directory else []
        is_evaluated = options.eval_episodes in (0, self._summary.get("eval_episodes"))
        is_current = self._summary.get("evaluations") == self.owner.evaluations
        return is_current and is_evaluated and all(file.exists() for file in files)

    def _metrics(self) -> dict[str, float]:
        counters, seconds = self.counters, self.counters.train_seconds or math.inf
        return {
            "evaluations": self.owner.evaluations,
            **self.owner.scoreboard.metrics(),
            "train_seconds": counters.train_seconds,
            "steps_per_second": counters.timed_steps / seconds,
            "evaluations_per_second": counters.timed_evaluations / seconds,
        }

    def _save(self) -> None:
        owner = self.owner
        if self.directory:
            parts = {"search": owner.search.state_dict(), "scoreboard": owner.scoreboard.state_dict()}
            counters = dataclasses.asdict(self.counters)
            self.directory.write_checkpoint(
                {"settings": owner.settings(), "counters": counters, "parts": parts}
            )
            self._checkpoint_stamp = self.directory.checkpoint_stamp()
        self._publish(None)

    def _publish(self, evaluation: Evaluation | None) -> None:
        owner, settings = self.owner, self.owner.settings()
        self._summary = {
            "algo": owner.search.name,
            **{key: settings[key] for key in ("env", "backend", "seed")},
            "device": str(owner.device),
            "steps": self.counters.steps,
            "startup_seconds": self.startup_seconds,
            **self._metrics(),
            **evaluation_summary(evaluation, greedy=True),
        }
        if self.directory:
            archive = owner.archive
            archive.save(self.directory.path / FILE_NAME)
            archive.best().save(self.directory.policy_file)
            self.directory.write_summary(self._summary)

    def _catch_up(self) -> None:
        """Load the directory's checkpoint, unless it is the one that the search already stands at."""
        directory, owner = self.directory, self.owner
        if directory is None or (stamp := directory.checkpoint_stamp()) in (None, self._checkpoint_stamp):
            return
        saved = directory.read_checkpoint()
        try:
            directory.require_same_run(
                saved["settings"], owner.settings(), plain(owner.search.Config().to_dict())
            )
            self.counters = Counters(**saved["counters"])
            owner.search.load_state_dict(saved["parts"]["search"])
            owner.scoreboard.load_state_dict(saved["parts"]["scoreboard"])
            fits = owner.search.solution_size == owner.population.genome_size
        except (KeyError, TypeError, RuntimeError):
            fits = False
        if not fits:
            raise StorageError(
                f"{directory.checkpoint_file} does not fit this search: it is damaged, or the environment's "
                "spaces have changed. Choose another run_dir."
            )
        self._summary, self._checkpoint_stamp = directory.read_summary(), stamp
