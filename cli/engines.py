"""What each of Hydra's launchers needs beyond its own code: defaults, and a way to end with no job left."""

import contextlib
import logging
import os
import signal
import time
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from .work_folder import POLL_SECONDS

logger = logging.getLogger("scoutrl")
EXTRAS = {
    "hydra/launcher/ray": "ray",
    "hydra/launcher/submitit_local": "slurm",
    "hydra/launcher/submitit_slurm": "slurm",
    "hydra/sweeper/optuna": "optuna",
}
_DEFAULTS: dict[tuple[str, str], dict[str, Any]] = {
    ("launcher", "joblib"): {"batch_size": "1"},
    ("launcher", "ray"): {"ray.remote.max_retries": 10},
    ("launcher", "submitit_slurm"): {"max_num_timeout": 20},
    ("sweeper", "optuna"): {"direction": "maximize", "max_failure_rate": 1.0},
}


def set_plugin_defaults() -> None:
    """In the plugins' own configs, so that they hold however a plugin is chosen, and yield to any setting."""
    stored = ConfigStore.instance().repo["hydra"]
    for (group, name), defaults in _DEFAULTS.items():
        if plugin := stored[group].get(f"{name}.yaml"):
            for key, value in defaults.items():
                OmegaConf.update(plugin.node, key, value, force_add=True)


class Engine:
    """A launcher about which nothing special is known."""

    shares_fate = False
    """Whether the death of one worker kills the others."""
    most_at_once: int | None = None

    def __init__(self, launcher: Any) -> None:
        self.launcher = launcher

    def start(self) -> None:
        pass

    def run(self, count: int) -> None:
        """Launch that many jobs. When it returns or raises, none of them may still be running."""
        self.launcher.launch([[] for _ in range(count)], initial_job_idx=0)


class Joblib(Engine):
    """joblib divides the cores among its workers by itself."""

    shares_fate = True

    def start(self) -> None:
        # An idle worker that died of Ctrl-C would take the others with it before they had saved.
        self.launcher.joblib |= {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}


class Ray(Engine):
    """Ray gives each task as many threads as it has reserved CPUs, and restarts one whose worker died."""

    def start(self) -> None:
        options: Any = OmegaConf.to_container(self.launcher.ray_cfg.init, resolve=True)
        address = options["address"] = options.get("address") or os.environ.get("RAY_ADDRESS") or "local"
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        os.environ.setdefault("RAY_DEDUP_LOGS", "0")  # it would merge the results of different seeds
        if address == "local":
            # Despite its name, on every system this keeps Ray on loopback, and from seeking a route out.
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
            os.environ.setdefault("RAY_DISABLE_DOCKER_CPU_WARNING", "1")
        import ray
        from ray._private.node import Node

        if ray.is_initialized():
            return
        options.setdefault("logging_level", logging.WARNING)
        with contextlib.ExitStack() as stack:
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            if address == "local":
                # Results travel through files, and looking for TPUs would ask a cloud's metadata service.
                local = {"object_store_memory": 80 << 20, "resources": {"TPU": 0}, "include_dashboard": False}
                options = local | options
                stack.enter_context(mock.patch.object(Node, "start_monitor"))  # nothing is to be scaled
                if not options["include_dashboard"]:
                    # Ray would start the dashboard's process anyway, and that asks those services too,
                    # even with usage statistics off. No option prevents it.
                    stack.enter_context(mock.patch.object(Node, "start_api_server"))
            ray.init(**options)

    def run(self, count: int) -> None:
        import ray

        try:
            super().run(count)
        except BaseException:
            ray.shutdown()  # ends this driver's other tasks
            raise


class Submitit(Engine):
    def __init__(self, launcher: Any) -> None:
        super().__init__(launcher)
        self._threads = launcher.params["cpus_per_task"] or 1
        self._is_local = type(launcher).__name__ == "LocalLauncher"
        if self._is_local:  # it has no queue, and would start everything at once
            import joblib

            self.most_at_once = max(1, joblib.cpu_count() // self._threads)

    def run(self, count: int) -> None:
        import submitit

        jobs: list[Any] = []
        map_array = submitit.AutoExecutor.map_array

        def submit(executor: Any, *arguments: Any) -> Sequence[Any]:
            """Keeps the jobs from the launcher, which would abandon the rest when one fails."""
            with self._environment_for_jobs():
                jobs.extend(map_array(executor, *arguments))
            return []

        try:
            with mock.patch.object(submitit.AutoExecutor, "map_array", submit):
                super().run(count)
            logger.info("Submitted %d job(s). The first writes to %s.", count, jobs[0].paths.folder)
            while not all(job.done() for job in jobs):
                time.sleep(POLL_SECONDS)
        except BaseException:
            for job in jobs:
                job.cancel(check=False)
            raise

    @contextlib.contextmanager
    def _environment_for_jobs(self) -> Iterator[None]:
        threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(self._threads))}
        # Local jobs inherit the mask. On Ctrl-C their controller would kill them before they had saved.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT] if self._is_local else [])
        try:
            with mock.patch.dict(os.environ, threads):
                yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def engine_for(launcher: Any) -> Engine:
    known = {
        "JoblibLauncher": Joblib,
        "RayLauncher": Ray,
        "LocalLauncher": Submitit,
        "SlurmLauncher": Submitit,
    }
    return known.get(type(launcher).__name__, Engine)(launcher)
