"""Ray's tasks, on a local instance or on a cluster."""

from collections.abc import Mapping, Sequence
from typing import Any

from .launcher import Launcher
from .ray_start import start_ray
from .task import Task, Unfinished


class RayLauncher(Launcher):
    """Ray gives each task as many threads as it has reserved CPUs, and ends it if the command is killed."""

    is_local = False

    def __init__(self, init: Mapping[str, Any], remote: Mapping[str, Any]) -> None:
        start_ray(init)
        import ray

        self._ray = ray
        self._remote = ray.remote(_run).options(**remote)

    def submit(self, tasks: Sequence[Task]) -> list[Any]:
        return [self._remote.remote(task) for task in tasks]

    def has_ended(self, job: Any) -> bool:
        ready, _ = self._ray.wait([job], timeout=0)
        return bool(ready)

    def result(self, job: Any) -> Any:
        try:
            return self._ray.get(job)
        except self._ray.exceptions.RayTaskError:
            raise
        except self._ray.exceptions.RayError:  # its worker or its node is gone
            return Unfinished()

    def kill(self, job: Any) -> None:
        self._ray.cancel(job, force=True)


def _run(task: Task) -> Any:
    return task()
