"""Copying a run's settings, metrics and videos to Weights & Biases or MLflow."""

import importlib.util
import json
import logging
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

from ..errors import missing_extra
from ..files import write_text
from ..text import read_text

logger = logging.getLogger("scoutrl")
TrackerName: TypeAlias = Literal["tensorboard", "wandb", "mlflow"]
FILE_NAME = "trackers.json"
_SECONDS_TO_FINISH = 60.0
_ROWS_AT_ONCE = 20

Row: TypeAlias = tuple[int, Mapping[str, float]]


class Client(Protocol):
    run_id: str

    def log_rows(self, rows: list[Row]) -> None: ...

    def log_video(self, steps: int, file: Path) -> None: ...

    def finish(self, has_failed: bool) -> None: ...


class Wandb:
    """A run that the user has opened is joined, and left open."""

    def __init__(self, run_id: str | None, folder: Path, config: Mapping[str, Any]) -> None:
        import wandb

        self._video, self._owns_run = wandb.Video, wandb.run is None
        # Capturing the console would replace the streams of the thread that trains.
        options = {"id": run_id, "resume": "allow", "settings": wandb.Settings(console="off")}
        self._run = wandb.run or wandb.init(name=folder.name, dir=folder, **options)
        self._run.config.update(config, allow_val_change=True)
        # Its own step may never go back, as ours does when a run resumes from a checkpoint.
        self._run.define_metric("*", step_metric="steps")
        self.run_id: str = self._run.id

    def log_rows(self, rows: list[Row]) -> None:
        for steps, metrics in rows:
            self._run.log({"steps": steps, **metrics})

    def log_video(self, steps: int, file: Path) -> None:
        self._run.log({"steps": steps, "video": self._video(str(file), format="mp4")})

    def finish(self, has_failed: bool) -> None:
        if self._owns_run:
            self._run.finish(exit_code=int(has_failed))


class MLflow:
    def __init__(self, run_id: str | None, folder: Path, config: Mapping[str, Any]) -> None:
        import mlflow

        self._client = client = mlflow.MlflowClient()
        self._entities = mlflow.entities
        if run_id is None:
            name = mlflow.environment_variables.MLFLOW_EXPERIMENT_NAME.get() or "scoutrl"
            known = client.get_experiment_by_name(name)
            experiment = known.experiment_id if known else client.create_experiment(name)
            run_id = client.create_run(experiment, run_name=folder.name).info.run_id
        self.run_id: str = run_id
        client.update_run(run_id, status="RUNNING")
        # A parameter can never change, so a raised budget shows only in the file.
        logged = client.get_run(run_id).data.params
        new = [mlflow.entities.Param(key, text) for key, text in _flattened(config) if key not in logged]
        client.log_batch(run_id, params=new)
        client.log_dict(run_id, dict(config), "config.json")

    def log_rows(self, rows: list[Row]) -> None:
        now = round(1000 * time.time())
        metrics = [
            self._entities.Metric(_mlflow_key(name), value, now, steps)
            for steps, row in rows
            for name, value in row.items()
        ]
        self._client.log_batch(self.run_id, metrics=metrics)

    def log_video(self, steps: int, file: Path) -> None:
        self._client.log_artifact(self.run_id, str(file), "videos")

    def finish(self, has_failed: bool) -> None:
        self._client.set_terminated(self.run_id, "FAILED" if has_failed else "FINISHED")


_CLIENTS: dict[str, Callable[[str | None, Path, Mapping[str, Any]], Client]] = {
    "wandb": Wandb,
    "mlflow": MLflow,
}


def require_tracker(name: TrackerName) -> None:
    if name in _CLIENTS and importlib.util.find_spec(name) is None:
        raise missing_extra(f"logger={name}", name)


class Tracker:
    """The client runs on a thread of its own, so a server that fails or hangs never holds training up."""

    def __init__(self, name: TrackerName, folder: Path, config: Mapping[str, Any]) -> None:
        self._name, self._folder, self._has_warned = name, folder, False
        self._waiting: queue.SimpleQueue[tuple[int, Mapping[str, float] | Path] | bool] = queue.SimpleQueue()
        self._thread = threading.Thread(
            target=self._work, args=(config,), name="scoutrl tracker", daemon=True
        )
        self._thread.start()

    def log(self, steps: int, metrics_or_video: Mapping[str, float] | Path) -> None:
        if self._thread.is_alive():
            self._waiting.put((steps, metrics_or_video))

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._waiting.put(isinstance(error, Exception))
        self._thread.join(_SECONDS_TO_FINISH)
        if self._thread.is_alive():
            self._warn(f"it had not finished {_SECONDS_TO_FINISH:.0f} s after training")

    def _work(self, config: Mapping[str, Any]) -> None:
        try:
            client = self._open(config)
        except Exception as error:
            self._warn(error)
            return
        rows: list[Row] = []
        while True:
            entry = self._waiting.get()
            try:
                if isinstance(entry, tuple) and isinstance(entry[1], Mapping):
                    rows.append((entry[0], entry[1]))
                    if len(rows) < _ROWS_AT_ONCE and not self._waiting.empty():
                        continue
                due, rows = rows, []
                client.log_rows(due)
                if isinstance(entry, bool):
                    client.finish(entry)
                elif isinstance(entry[1], Path):
                    client.log_video(entry[0], entry[1])
            except Exception as error:  # the server may be back for the next rows
                self._warn(error)
            if isinstance(entry, bool):
                return

    def _open(self, config: Mapping[str, Any]) -> Client:
        file = self._folder / FILE_NAME
        ids: dict[str, Any] = json.loads(read_text(file)) if file.exists() else {"format_version": 1}
        client = _CLIENTS[self._name](ids.get(self._name), self._folder, config)
        write_text(file, json.dumps(ids | {self._name: client.run_id}) + "\n")
        return client

    def _warn(self, cause: object) -> None:
        if not self._has_warned:
            logger.warning(f"logger={self._name} failed: {cause}. The run's own files still get everything.")
        self._has_warned = True


def _flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield _mlflow_key(f"{prefix}{key}"), str(value)[:500]


def _mlflow_key(name: str) -> str:
    return re.sub(r"[^\w. /-]", "_", name)
