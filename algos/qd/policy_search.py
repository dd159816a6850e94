"""Running a search over the policies of a task."""

import dataclasses
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import torch

from ...core.device import resolve_device
from ...core.errors import ConfigError, StorageError, TrainingError
from ...core.files import PathLike
from ...core.memory import keep_freed_memory
from ...core.policy import Policy
from ...core.run_directory import RunDirectory
from ...core.seeding import branch
from ...core.settings import Count, NonNegative, Whole, checked, plain
from ...core.team import alone
from ...envs import env_name
from ...envs.arenas import ARENAS
from ...envs.sources import source_record
from ..presets import Preset
from ..runner import Callback
from .autoencoder import FrameSettings
from .descriptors import Descriptor, named_descriptor
from .policy_archive import PolicyArchive
from .population import Population
from .presets import search_preset
from .scoreboard import Scoreboard
from .search import Array, Search, SearchSettings
from .search_runner import SearchOptions, SearchRunner

_MAP_CELLS = 50**3


class PolicySearch:
    """Evolves policies for a task, with the episode's return as their fitness.

    Args:
        method: The search's class, such as `SERENE`.
        env: An id, or anything else that `make` builds from.
        config: Settings that replace those of the task's preset.
        descriptor: Your own description of a behaviour, in place of `config.descriptor`.
        run_dir: Where to log and checkpoint. A run that is already there is resumed.
        num_envs, device, backend, env_kwargs, workers: For `Population`.
    """

    def __init__(
        self,
        method: type[Search],
        env: str | Callable[..., Any],
        config: SearchSettings | None = None,
        *,
        descriptor: Descriptor | None = None,
        seed: int = 0,
        run_dir: PathLike | None = None,
        num_envs: int | None = None,
        device: str | torch.device = "auto",
        backend: str = "auto",
        env_kwargs: Mapping[str, Any] | None = None,
        workers: int = 0,
    ) -> None:
        started = time.perf_counter()
        alone("a population method")
        keep_freed_memory()
        if not (isinstance(method, type) and issubclass(method, Search)):
            raise ConfigError(f"method must be the class of a search, such as SERENE; got {method!r}.")
        config, self.device = method.checked_config(config), resolve_device(device)
        if not isinstance(descriptor, Descriptor | None):
            raise ConfigError(f"descriptor must be a Descriptor(function, fields), got {descriptor!r}.")
        if isinstance(config, FrameSettings) and (descriptor or config.descriptor not in ("final", "mean")):
            raise ConfigError(f"{method.name} learns its descriptor from pictures, so it takes no other.")
        self.seed: int = checked("seed", seed, Whole)
        preset = search_preset(method, env_name(env), self.device.type == "cuda")
        directory = None if run_dir is None else RunDirectory(run_dir)
        stored = directory.resumable_config() if directory else None
        if directory and stored:
            directory.require_same({"algo": stored["algo"].get("name")}, {"algo": method.name})
            preset = _stored_preset(method, directory, stored)
            backend = stored["backend"] if backend == "auto" and env_name(env) == stored["env"] else backend
            num_envs = stored["num_envs"] if num_envs is None else num_envs
        settings = dict(preset.settings)
        if (
            config.fields not in ((), settings.get("fields")) and not stored
        ):  # the preset's map is for its fields
            settings = {
                key: value for key, value in settings.items() if key not in ("ranges", "map_cells", "cells")
            }
        self.config = config.over(settings)
        self.population = Population(
            env,
            self.config.hidden,
            num_envs=num_envs,
            device=self.device,
            backend=backend,
            env_kwargs=env_kwargs,
            workers=workers,
        )
        try:
            self._build(method, descriptor)
            self._runner = SearchRunner(self, directory, preset.steps, started)
        except BaseException:
            self.close()
            raise

    @property
    def evaluations(self) -> int:
        """The policies evaluated so far."""
        return self.search.evaluations

    @property
    def archive(self) -> PolicyArchive:
        """A copy of the best policy at each place reached so far."""
        if not self.evaluations:
            raise TrainingError("Nothing has been evaluated yet. Call learn() first.")
        return self.scoreboard.archive(self.population.network.spec)

    @property
    def policy(self) -> Policy:
        """The one with the highest return."""
        return self.archive.best()

    def learn(
        self,
        evaluations: float | None = None,
        *,
        eval_episodes: int | None = None,
        target_return: float | None = None,
        log_every: int | None = None,
        checkpoint_seconds: float = 60.0,
        progress: bool = True,
        callback: Callback | None = None,
    ) -> dict[str, Any]:
        """Search until `evaluations` in all, rounded up to a whole generation, and return the run's summary.

        The other arguments are those of `Agent.learn`, but `log_every` counts evaluations, and the search
        stops once any policy's return reaches `target_return`.
        """
        budget = self._runner.default_budget if evaluations is None else evaluations
        if eval_episodes is None:
            eval_episodes = 100 if self._runner.directory else 0
        options = SearchOptions(
            evaluations=checked("evaluations", budget, Count),
            eval_episodes=checked("eval_episodes", eval_episodes, Whole),
            target_return=None if target_return is None else checked("target_return", target_return, float),
            log_every=None if log_every is None else checked("log_every", log_every, Count),
            checkpoint_seconds=checked("checkpoint_seconds", checkpoint_seconds, NonNegative),
        )
        return self._runner.learn(options, callback, show_progress=checked("progress", progress, bool))

    def generation(self) -> int:
        """Ask, evaluate and tell once. Returns the environment steps that it took."""
        genomes, is_exploring = self.search.ask(), self.search.is_exploring
        seed = branch(self.seed, f"episodes from {self.evaluations}")
        outcome = self.population.evaluate(
            genomes, *self._descriptors, episodes=self.config.episodes, seed=seed, **self._pictures
        )
        self.search.tell(
            outcome.returns, outcome.descriptors[-1] if outcome.frames is None else outcome.frames
        )
        self.scoreboard.add(genomes, outcome.returns, outcome.descriptors[0], is_exploring=is_exploring)
        return outcome.steps

    def settings(self) -> dict[str, Any]:
        """Everything that decides what is found, as plain values."""
        env = self.population.env
        task = {
            "env": env.name,
            **source_record(env.source),
            "env_kwargs": env.env_kwargs,
            "backend": env.backend,
        }
        settings: dict[str, Any] = plain(
            {"algo": {"name": self.search.name, **self.config.to_dict()}, **task}
            | {"num_envs": self.population.num_envs, "seed": self.seed, "descriptor": self._own_descriptor}
        )
        return settings

    def close(self) -> None:
        self.population.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _build(self, method: type[Search], own: Descriptor | None) -> None:
        size, ranges = self.population.genome_size, self._field_ranges()
        if "map_cells" not in self.config.explicit() and len(ranges) > 3:
            self.config = self.config.over({"map_cells": max(2, int(_MAP_CELLS ** (1 / len(ranges))))})
        config = self.config
        place = "mean" if config.descriptor == "mean" else "final"
        self._own_descriptor = own
        self._descriptors = [named_descriptor(place, config, ranges)]
        """The place on the map, then what the search is told if that is something else."""
        if own or config.descriptor != place:
            self._descriptors.append(own or named_descriptor(config.descriptor, config, ranges))
        for name in self._descriptors[-1].fields:
            self.population.field_size(name)
        self._pictures: dict[str, Any] = {}
        if isinstance(config, FrameSettings):
            self._pictures = {"frames": config.frames, "frame_size": config.frame_size}
        # The fields' ranges are not those of every descriptor.
        for_search = dataclasses.replace(config, ranges=None)
        self.search = method(
            size, for_search, ranges=self._descriptors[-1].ranges, seed=self.seed, device=self.device
        )
        is_judged = place == "final" and config.fields == ("position",)
        arena = ARENAS.get(self.population.env.name) if is_judged else None
        self.scoreboard = Scoreboard(config, ranges, size, arena)

    def _field_ranges(self) -> Array:
        config, env = self.config, self.population.env
        size = sum(map(self.population.field_size, config.fields))
        if not config.fields or config.ranges is None:
            raise ConfigError(
                "Say what describes a behaviour, like algo.fields=[x_position] algo.ranges=[[-10,10]]. "
                f"The fields of {env.name} are: {', '.join(env.fields)}."
            )
        if len(config.ranges) not in (1, size):
            raise ConfigError(
                f"algo.fields hold {size} numbers, but algo.ranges has {len(config.ranges)} pairs."
            )
        return np.array(np.broadcast_to(config.ranges, (size, 2)))


def _stored_preset(method: type[Search], directory: RunDirectory, stored: Mapping[str, Any]) -> Preset:
    try:
        settings = method.Config(**{key: value for key, value in stored["algo"].items() if key != "name"})
        return Preset(steps=stored["evaluations"], settings=settings.to_dict())
    except (ConfigError, TypeError, KeyError) as error:
        raise StorageError(f"{directory.config_file} is damaged: {error}") from error
