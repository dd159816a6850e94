"""The folder that holds one run."""

import ast
import contextlib
import json
import os
import re
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import filelock
import yaml

from ..errors import ConfigError, OtherRunError, StorageError
from ..files import PathLike, load_tensors, move_aside, require_version, save_tensors, write_text, writing
from ..text import read_text
from .definitions import text_of
from .digests import digest_of

FORMAT_VERSION = 1
CHECKPOINT_VERSION = 2
_REQUIRED = {"algo": dict, "env": str, "env_kwargs": dict, "num_envs": int, "backend": str}

_DATA_DIGESTS = ("dataset_contents", "backward_dataset_contents", "dataset")
_OTHER_DATA = (
    " If the dataset is the same, this version reads it differently: go on with allow_code_change=true, and "
    "list the columns that the run had with columns.obs= and columns.action= if those have changed."
)


class RunDirectory:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self.config_file = self.path / "config.yaml"
        self.checkpoint_file = self.path / "checkpoint.pt"
        self.policy_file = self.path / "policy.pt"
        self.best_policy_file = self.path / "best_policy.pt"
        self.summary_file = self.path / "summary.json"
        self.metrics_file = self.path / "metrics.jsonl"

    @classmethod
    def of(cls, path: Path) -> Self:
        """The directory itself, or the one that holds the file."""
        return cls(path if path.is_dir() else path.parent)

    def is_own_policy(self, path: Path) -> bool:
        """Whether `path` names a policy of this run, and not some other file that lies in its folder."""
        return path in (self.path, self.policy_file, self.best_policy_file)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The system drops the lock when its process ends, however that happens."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise StorageError(
                    f"Another process is training in {self.path}. Wait for it, or choose another run_dir."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def holds_run(self) -> bool:
        if self.config_file.exists() and not self.checkpoint_file.exists() and not self.metrics_file.exists():
            self.read_config()  # it may be somebody else's folder
        return self.config_file.exists() or self.checkpoint_file.exists()

    def move_aside(self) -> Path | None:
        """Make room for a new run, and return where the old one is now; None if there was none."""
        if not self.holds_run():
            return None
        if Path.cwd().is_relative_to(self.path.resolve()):
            raise ConfigError(
                f"fresh=true cannot move {self.path} aside, since it holds the working directory."
            )
        with self.locked():  # only to see that nobody is training in it: Windows cannot move an open file
            pass
        return move_aside(self.path)

    def resumable_config(self) -> dict[str, Any] | None:
        """The settings of the run to continue here; None if a new one can start and lose nothing."""
        with writing(self.path):
            if self.checkpoint_file.exists():
                return self.read_config()
            for file in (self.policy_file, self.best_policy_file, self.summary_file):
                if file.exists():
                    raise StorageError(
                        f"{self.path} has a {file.name} but no checkpoint.pt, so it cannot be resumed. "
                        "Restore the checkpoint, or choose another run_dir."
                    )
            if self.config_file.exists() or self.metrics_file.exists():
                self.read_config()  # they may be somebody else's files
        return None

    def read_config(self) -> dict[str, Any]:
        advice = "Restore it, or choose another directory."
        if not self.config_file.exists():
            raise StorageError(f"{self.path} has no config.yaml, so it is not a whole run. {advice}")
        try:
            config = yaml.safe_load(read_text(self.config_file))
        except yaml.YAMLError:
            config = None
        if not isinstance(config, dict) or "format_version" not in config:
            raise StorageError(f"{self.config_file} is damaged, or was not written by Scout RL. {advice}")
        require_version(self.config_file, config.pop("format_version"), FORMAT_VERSION)
        budget = "evaluations" if "evaluations" in config else "steps"
        for key, kind in (_REQUIRED | {budget: int}).items():
            if not isinstance(config.get(key), kind):
                raise StorageError(
                    f"{self.config_file} is damaged: `{key}` is missing or malformed. {advice}"
                )
        return config

    def write_config(self, config: Mapping[str, Any]) -> None:
        document = {"format_version": FORMAT_VERSION, **config}
        write_text(self.config_file, yaml.safe_dump(document, sort_keys=False, allow_unicode=True))

    def read_checkpoint(self) -> dict[str, Any]:
        # Windows cannot replace a file that is still mapped.
        return load_tensors(self.checkpoint_file, "checkpoint", CHECKPOINT_VERSION, mapped=os.name != "nt")

    def write_checkpoint(self, contents: Mapping[str, Any]) -> None:
        save_tensors(self.checkpoint_file, "checkpoint", CHECKPOINT_VERSION, contents)

    def checkpoint_stamp(self) -> tuple[int, int] | None:
        """A value that changes whenever a checkpoint is written."""
        if not self.checkpoint_file.exists():
            return None
        status = self.checkpoint_file.stat()
        return status.st_ino, status.st_mtime_ns

    def read_summary(self) -> dict[str, Any]:
        """The last summary; empty if there is none to trust, since the checkpoint can supply it anew."""
        with contextlib.suppress(StorageError, ValueError):
            if isinstance(summary := json.loads(read_text(self.summary_file)), dict):
                return {key: value for key, value in summary.items() if key != "format_version"}
        return {}

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        write_text(
            self.summary_file, json.dumps({"format_version": FORMAT_VERSION, **summary}, indent=2) + "\n"
        )

    def require_same_run(
        self,
        stored: Mapping[str, Any],
        wanted: Mapping[str, Any],
        algo_defaults: Mapping[str, Any],
        *,
        allow_code_change: bool = False,
    ) -> None:
        """A setting that is newer than the run has a default that behaves as the run did."""
        algo = {key: algo_defaults.get(key) for key in wanted["algo"]} | stored["algo"]
        # An id is the same task whether or not the module that registers it is named with it.
        stored = {**stored, "algo": algo, "env_module": wanted.get("env_module")}
        self.require_same(*(_with_programs_digested(each, allow_code_change) for each in (stored, wanted)))

    def require_same(self, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
        if changes := list(differences(stored, wanted)):
            has_other_data = any(change.split()[0].rpartition(".")[2] in _DATA_DIGESTS for change in changes)
            raise OtherRunError(
                f"The run in {self.path} was trained with other settings: {'; '.join(changes)}.",
                "Use the same ones to resume it, choose another run_dir, or start again with fresh=true."
                + _OTHER_DATA * has_other_data,
                digest_of(wanted),
            )


def _with_programs_digested(settings: Any, are_ignored: bool) -> Any:
    """A reward program is recorded as its text, whose comments and layout do not count."""
    if isinstance(settings, Mapping):
        kept = [key for key in settings if not (are_ignored and key in _DATA_DIGESTS)]
        return {key: _with_programs_digested(settings[key], are_ignored) for key in kept}
    if isinstance(settings, list):
        return [_with_programs_digested(each, are_ignored) for each in settings]
    if isinstance(settings, str) and re.search(r"^\s*def \w+\(", settings, re.MULTILINE):
        with contextlib.suppress(SyntaxError):
            settings = text_of(ast.parse(textwrap.dedent(settings)))
        return None if are_ignored else f"the program {digest_of(settings)[:8]}"
    return settings


def is_same_name(stored: Any, wanted: Any) -> bool:
    """Runs of version 0.1.0 stored a class such as EpisodicKNN as episodic_k_n_n."""
    return str(stored).replace("_", "") == str(wanted).replace("_", "")


def differences(stored: Any, wanted: Any, key: str = "") -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(wanted, dict):
        has_weight = "weight" in stored  # as every reward's record has
        if has_weight and is_same_name(stored.get("name"), wanted.get("name")) and "name" in wanted:
            stored = stored | {"name": wanted["name"]}
        if stored.get("name") != wanted.get("name"):
            yield f"{key} was {stored.get('name')}, not {wanted.get('name')}"
            return
        for name in stored | wanted:
            yield from differences(stored.get(name), wanted.get(name), f"{key}.{name}" if key else name)
    elif all(isinstance(each, list) and len(each) == len(stored) for each in (stored, wanted)) and all(
        isinstance(each, dict) for each in stored
    ):
        for index, pair in enumerate(zip(stored, wanted, strict=True)):
            yield from differences(*pair, key=f"{key}.{index}")
    elif stored != wanted:
        was, now = (value.get("name") if isinstance(value, dict) else value for value in (stored, wanted))
        yield f"{key} was {'unset' if was is None else was}, not {'unset' if now is None else now}"
