"""Where a run's metrics and videos go while it trains."""

import contextlib
import logging
from collections.abc import Mapping

from ...core.errors import ScoutError
from ...core.run.metrics import MetricsLog
from ...core.run.trackers import Tracker
from .learner import Learner, RunOptions
from .run import Run

logger = logging.getLogger("scoutrl")


class Monitor:
    """Open within `resources`, on the one process that writes the run's directory."""

    def __init__(self, run: Run, options: RunOptions, resources: contextlib.ExitStack) -> None:
        assert run.directory is not None
        self._run, self._folder, self._can_record = run, run.directory.path, True
        self._log = MetricsLog(run.directory.metrics_file, run.counters.steps)
        resources.callback(self._log.close)
        self._tracker: Tracker | None = None
        if options.logger != "tensorboard":
            config = {key: value for key, value in run.stored.items() if key != "identity"}
            self._tracker = resources.enter_context(Tracker(options.logger, self._folder, config))

    def write(self, metrics: Mapping[str, float]) -> None:
        self._log.write(self._run.counters.steps, metrics)
        if self._tracker:
            self._tracker.log(self._run.counters.steps, dict(metrics))

    def record_video(self, learner: Learner) -> None:
        if not self._can_record:
            return
        file = self._folder / "videos" / f"{learner.budget_spent}.mp4"
        try:
            learner.record_episode(file)
        except ScoutError as error:  # a missing renderer is no reason to lose a run
            self._can_record = False
            logger.warning(f"Training goes on without videos. {error}")
        else:
            if self._tracker:
                self._tracker.log(self._run.counters.steps, file)
