"""Running many pieces of work through the launcher that the command chose."""

import contextlib
import copy
import functools
import logging
import signal
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, read_write

from ..core.errors import ConfigError
from ..core.signals import STOP_SIGNALS, exit_for
from .engines import Engine, engine_for
from .work_folder import ATTEMPTS, POLL_SECONDS, Failure, WorkFolder, attempt

__all__ = ["Failure", "launch", "runs_elsewhere"]

logger = logging.getLogger("scoutrl")
Item = TypeVar("Item")
Result = TypeVar("Result")
_SECONDS_TO_SAVE = 60
_DIED = f"Its worker died {ATTEMPTS} times, perhaps for lack of memory."
_NEVER_RAN = "No worker ran it. Workers need the same packages, and this folder under the same path: {}"


def launch(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result | Failure]:
    """`function(item)` for each item, with the results in order. Call it from a verb's job.

    An item whose worker dies is launched again, so `function` should resume its work. When it is told to
    stop by a signal, it should save and exit with 128 plus the signal's number, as `DeferredStop` does.
    """
    tasks = [functools.partial(function, item) for item in items]
    if not tasks or not runs_elsewhere():
        return [attempt(task) for task in tasks]
    config = _without_files_of_its_own()
    with WorkFolder.holding(tasks, Path(config.hydra.sweep.dir)) as folder:
        _Launch(config, folder).complete(range(len(tasks)))
        return [folder.result(index) for index in range(len(tasks))]


def runs_elsewhere() -> bool:
    """Whether `launch` uses other processes. A worker has its share of the machines, and launches no more."""
    if WorkFolder.in_worker or not HydraConfig.initialized():
        return False
    launcher = HydraConfig.get().launcher
    if launcher._target_.endswith(".JoblibLauncher"):
        import joblib

        return joblib.effective_n_jobs(launcher.n_jobs) > 1
    return not launcher._target_.endswith(".BasicLauncher")


class _Launch:
    def __init__(self, config: DictConfig, folder: WorkFolder) -> None:
        self._config, self._folder = config, folder
        self._crashes: Counter[int] = Counter()  # its own worker's, or one that shared its fate
        self._misses: Counter[int] = Counter()  # launches in which nothing ran
        self._stop: BaseException | None = None

    def complete(self, indices: Sequence[int]) -> None:
        """Launch until every task has a result."""
        engine = self._engine([])
        try:
            engine.start()
        except Exception as error:
            raise ConfigError(self._explanation(error)) from error
        size = engine.most_at_once or len(indices)
        batches = deque(list(indices[start : start + size]) for start in range(0, len(indices), size))
        with self._stopping_workers_on_signal():
            while batches:
                if batch := batches.popleft():
                    batches.extendleft(reversed(self._run(batch)))

    def _run(self, batch: list[int]) -> list[list[int]]:
        """Launch those tasks once, and return the batches that remain of them."""
        folder, engine = self._folder, self._engine(batch)
        before = {index: folder.deaths(index) for index in batch}
        reason = _NEVER_RAN.format(folder.path.parent)
        try:
            engine.start()
            engine.run(len(batch))
        except Exception as error:
            reason = self._explanation(error)
        if self._stop:  # a launcher may have lost it while it cleaned up
            raise self._stop
        folder.forget_running()
        left = [index for index in batch if not folder.has_result(index)]
        died = [index for index in left if folder.deaths(index) > before[index]]
        if not died and left == batch:
            self._misses.update(batch)
        self._crashes.update(died)
        is_unclear = engine.shares_fate and len(died) > 1
        for index in left:
            if is_unclear:
                folder.set_deaths(index, before[index])
            if folder.deaths(index) >= ATTEMPTS or self._misses[index] >= ATTEMPTS:
                folder.fail(index, _DIED if folder.deaths(index) >= ATTEMPTS else reason)
        left = [index for index in left if not folder.has_result(index)]
        if set(died) & set(left):
            logger.warning("A worker died. Launching the %d unfinished job(s) again.", len(left))
        if is_unclear and max(self._crashes[index] for index in died) > 1:
            # One of them keeps killing all the workers. Halving finds it, and frees the others.
            suspects = [index for index in died[: len(died) // 2] if index in left]
            return [[index for index in left if index not in suspects], suspects]
        return [left]

    def _engine(self, batch: list[int]) -> Engine:
        loader: Any = _SameConfig()
        # Through the class, because a sweep replaces this method on the instance.
        launcher = Plugins.instantiate_launcher(
            Plugins.instance(),
            hydra_context=HydraContext(config_loader=loader, callbacks=Callbacks()),
            task_function=functools.partial(_work, self._folder, batch),
            config=self._config,
        )
        return engine_for(launcher)

    def _explanation(self, error: Exception) -> str:
        name = self._config.hydra.runtime.choices["hydra/launcher"]
        return f"hydra/launcher={name} could not start a job: {' '.join(str(error).split())}"

    @contextlib.contextmanager
    def _stopping_workers_on_signal(self) -> Iterator[None]:
        """Let the workers save before the launcher learns of the signal, and kills them."""

        def stop(number: int, frame: object) -> None:
            self._stop = exit_for(number)
            if self._folder.is_open():  # a second signal does not wait
                self._folder.close()
                deadline = time.monotonic() + _SECONDS_TO_SAVE
                while self._folder.is_busy() and time.monotonic() < deadline:
                    time.sleep(POLL_SECONDS)
            raise self._stop

        previous = {number: signal.signal(number, stop) for number in STOP_SIGNALS}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)


class _SameConfig:
    """Stands in for Hydra's config loader: jobs differ only in their number."""

    def load_sweep_config(self, config: DictConfig, overrides: Sequence[str]) -> DictConfig:
        return copy.deepcopy(config)


def _work(folder: WorkFolder, batch: Sequence[int], config: DictConfig) -> None:
    folder.work(batch[HydraConfig.get().job.num])


def _without_files_of_its_own() -> DictConfig:
    """The command's config, for jobs that only carry a task."""
    current: Any = HydraConfig.get()
    config: DictConfig = copy.deepcopy(current._get_root())
    OmegaConf.set_readonly(config.hydra, False)
    with read_write(config):
        config.hydra.sweep.dir = str(Path(config.hydra.sweep.dir).absolute())
        config.hydra.sweep.subdir, config.hydra.output_subdir, config.hydra.job.chdir = ".", None, False
    return config
