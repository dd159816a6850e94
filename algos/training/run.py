"""A run: its directory, how far it has come, and its checkpoints. It outlives each call of `learn`."""

import dataclasses
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ...core.distributed import Distributed
from ...core.errors import ConfigError, OtherRunError, StorageError
from ...core.files import PathLike
from ...core.run import clock
from ...core.run.digests import digest_of
from ...core.run.directory import RunDirectory
from ...core.seeding import GlobalGenerators, branch
from ...core.settings import Settings, Whole, checked, is_recorded_by_name, plain
from .evaluation import Evaluation
from .identity import Identity, identity_changes, require_same_identity
from .learner import Learner

logger = logging.getLogger("scoutrl")


@dataclass
class Counters:
    steps: int = 0
    timed_steps: int = 0
    timed_evaluations: int = 0
    train_seconds: float = 0.0


class Run:
    """It is made before the learner's parts, which take their settings from `stored`.

    Args:
        algorithm: Its class, which has a `name` and a `Config`.
        fresh: Move a run that is already in `run_dir` aside, and start again.
        allow_code_change: Resume it even if its `identity` was another.
    """

    def __init__(
        self,
        run_dir: PathLike | None,
        algorithm: Any,
        identity: Identity,
        distributed: Distributed,
        seed: int,
        fresh: bool,
        allow_code_change: bool,
    ) -> None:
        self.name, self.identity, self.distributed = algorithm.name, identity, distributed
        self.seed: int = checked("seed", seed, Whole)
        self._config_type: type[Settings] = algorithm.Config
        self._is_fresh: bool = checked("fresh", fresh, bool)
        self._allows_code_change: bool = checked("allow_code_change", allow_code_change, bool)
        self.directory = None if run_dir is None else RunDirectory(run_dir)
        self.stored = {} if fresh else self._read_stored()
        """The config of the run that is being resumed; empty for a new one."""
        self.generators = GlobalGenerators(branch(distributed.own_seed(self.seed), "global generators"))
        self.counters = Counters()
        self.settings: dict[str, Any] = {}
        self.summary: dict[str, Any] = {}
        self.failure: Exception | None = None
        self.startup_seconds = 0.0
        self.cold_iterations = 0
        """How many of the next iterations count as start-up."""
        self._checkpoint_stamp: tuple[int, int] | None = None

    def stored_settings(self, config: Settings) -> dict[str, Any] | None:
        """The algorithm's settings in the run that is being resumed. A newer preset must not replace them."""
        if not (self.directory and self.stored):
            return None
        stored, defaults = {**self._config_type.when_absent, **self.stored["algo"]}, self._defaults()
        # A default is kept as it is, since the record of a path or an array has lost its type.
        chosen = {
            key: default if stored[key] == plain(default) else stored[key]
            for key, default in defaults.items()
            if key in stored and not is_recorded_by_name(stored[key])
        }
        given = {key: value for key, value in config.explicit().items() if key not in chosen}
        try:
            return self._config_type(**chosen, **given).to_dict()
        except ConfigError as error:
            raise StorageError(f"{self.directory.config_file} is damaged: {error}") from error

    def stored_batch(self, env_name: str, backend: str, num_envs: int | None) -> tuple[str, int | None]:
        """The backend and the number of environments, with the stored run's in place of those left open."""
        if self.stored.get("env") != env_name:
            return backend, num_envs
        return (
            self.stored["backend"] if backend == "auto" else backend,
            self.stored["num_envs"] if num_envs is None else num_envs,
        )

    def make_room(self) -> None:
        """Call this once the arguments are known to be good, so that a typing mistake moves nothing."""
        if (
            self._is_fresh
            and self.directory
            and (moved := self.distributed.on_rank_zero(self.directory.move_aside))
        ):
            logger.warning(f"The earlier run was moved to {moved}.")

    def attach(self, learner: Learner, seconds_to_build: float) -> None:
        """Take the settings of a learner that has just been built, and bring it to the last checkpoint."""
        started = clock.now()
        self.settings = learner.settings()
        self.expect_compilation(learner.device)
        self.catch_up(learner)
        self.startup_seconds = seconds_to_build + clock.now() - started

    def expect_compilation(self, device: torch.device) -> None:
        # The first iteration compiles kernels, and on a GPU the second records graphs.
        self.cold_iterations = 2 if device.type == "cuda" else 1

    @property
    def has_checkpoint(self) -> bool:
        return self._checkpoint_stamp is not None

    def note_failure(self, error: BaseException) -> None:
        """The next `learn` goes back to the checkpoint. Without one, only an interrupted learner goes on."""
        self.failure = error if isinstance(error, Exception) else None
        self._checkpoint_stamp = None

    def speed(self, unit: str) -> float:
        counters = self.counters
        timed = counters.timed_steps if unit == "steps" else counters.timed_evaluations
        return timed / counters.train_seconds if timed else 0.0

    def write_config(self, config: Mapping[str, Any]) -> None:
        self.stored = {**self.settings, **config, "identity": self.identity}
        if self.directory and self.distributed.is_rank_zero:
            self.directory.write_config(self.stored)

    def save(self, learner: Learner) -> None:
        if directory := self.directory:
            own = learner.checkpoint_state() | {"global_generators": self.generators.state_dict()}
            first, *others = self.distributed.gather(own)
            if self.distributed.is_rank_zero:
                shared = {"settings": self.settings, "counters": dataclasses.asdict(self.counters)}
                directory.write_checkpoint(shared | first | ({"other_processes": others} if others else {}))
            self._checkpoint_stamp = self.distributed.on_rank_zero(directory.checkpoint_stamp)

    def publish(self, learner: Learner, evaluation: Evaluation | None, speeds: Mapping[str, float]) -> None:
        """Bring the summary and the results up to date. The checkpoint alone is enough to make them again."""
        files = sorted(digest for part in self.identity.values() for digest in part["files"].values())
        self.summary = {
            "algo": self.name,
            **{key: self.settings[key] for key in ("env", "backend", "seed")},
            **{key: self.settings[key] for key in ("eval_env", "init_from") if key in self.settings},
            "device": str(learner.device),
            "code": digest_of(files)[:8] if files else None,
            "steps": self.counters.steps,
            "startup_seconds": self.startup_seconds,
            **speeds,
            **learner.run_summary(evaluation),
        }
        if self.directory and self.distributed.is_rank_zero:
            for name, result in learner.result_files().items():
                result.save(self.directory.path / name)
            self.directory.write_summary(self.summary)

    def is_published(self, learner: Learner, eval_episodes: int) -> bool:
        directory = self.directory
        has_files = not directory or all((directory.path / name).exists() for name in learner.result_files())
        is_evaluated = eval_episodes in (0, self.summary.get("eval_episodes"))
        return has_files and is_evaluated and self.summary.get("steps") == self.counters.steps

    def catch_up(self, learner: Learner) -> None:
        """Load the directory's checkpoint, unless it is the one that the learner already stands at."""
        directory = self.directory
        if directory is None or (stamp := directory.checkpoint_stamp()) in (None, self._checkpoint_stamp):
            return
        self.stored = self._read_stored()
        has_new_code = any(identity_changes(self.stored.get("identity", {}), self.identity))
        saved = directory.read_checkpoint()
        try:
            self._require_same_settings(directory, saved["settings"])
            known = {field.name for field in dataclasses.fields(Counters)}
            self.counters = Counters(
                **{key: value for key, value in saved["counters"].items() if key in known}
            )
            own = saved | [{}, *saved.get("other_processes", ())][self.distributed.rank]
            with self.generators.active(learner.device):
                learner.restore_checkpoint(own, new_constants=has_new_code)
            if "global_generators" in own:
                self.generators.load_state_dict(own["global_generators"])
        except (LookupError, TypeError, RuntimeError) as error:
            raise StorageError(
                f"{directory.checkpoint_file} does not fit this learner: it is damaged, or the environment's "
                "spaces or the networks have changed. Choose another run_dir, or add fresh=true."
            ) from error
        self.summary = {} if has_new_code else directory.read_summary()
        self._checkpoint_stamp, self.failure = stamp, None

    def _defaults(self) -> dict[str, Any]:
        """None for a setting that has no default."""
        defaults = {}
        for field in dataclasses.fields(self._config_type):
            default = field.default_factory() if callable(field.default_factory) else field.default
            defaults[field.name] = None if default is dataclasses.MISSING else default
        return defaults

    def _read_stored(self) -> dict[str, Any]:
        if not self.directory or not (stored := self.directory.resumable_config()):
            return {}
        self.directory.require_same({"algo": stored["algo"].get("name")}, {"algo": self.name})
        if not self._allows_code_change:
            require_same_identity(self.directory, stored.get("identity", {}), self.identity)
        return stored

    def _require_same_settings(self, directory: RunDirectory, stored: dict[str, Any]) -> None:
        wanted = self.settings
        if stored["env"] is None:  # a run that had no environment can be given one
            of_task = ("env", "wrappers", "eval_", "backend", "num_envs")
            stored = stored | {key: wanted[key] for key in wanted if key.startswith(of_task)}
        defaults = plain(self._defaults() | dict(self._config_type.when_absent))
        try:
            directory.require_same_run(stored, wanted, defaults, allow_code_change=self._allows_code_change)
        except OtherRunError as error:
            error.digest = digest_of([self.identity, error.digest])
            raise
