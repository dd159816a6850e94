"""Running a search over the policies of a task."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from ...core.distributed import single_process
from ...core.errors import ConfigError, TrainingError
from ...core.files import PathLike
from ...core.memory import keep_freed_memory
from ...core.policy import Policy
from ...core.reward import Reward
from ...core.run import clock
from ...core.run.state import load_state, mark_as_built, save_state
from ...core.seeding import branch
from ...core.settings import PositiveInt, checked
from ...envs import env_name, task_id
from ...envs.arenas import ARENAS
from ...envs.device_choice import choose_device
from ...envs.factory import backend_for, task_arguments
from ...rewards.additions import space_as_trained
from ..training.evaluation import Evaluation
from ..training.evaluation_task import EvaluationTask, evaluate_run, record_run
from ..training.evaluations import evaluation_row, evaluation_summary
from ..training.identity import algorithm_parts, environment_parts, identify, learner_settings
from ..training.learner import Iteration, Plan, RunOptions, Saveable, Stage
from ..training.loop import TrainingLoop
from ..training.run import Run
from ..training.setup import require_kinds
from .autoencoder import FrameSettings
from .coverage_map import CoverageMap
from .descriptors import Descriptor, named_descriptor
from .policy_archive import FILE_NAME, RESCORED_FILE_NAME, PolicyArchive
from .population import Population
from .presets import search_preset
from .search import Array, Search, SearchSettings
from .warm_start import first_genomes, inherited, read_origin

logger = logging.getLogger("scoutrl")
_MAP_CELLS = 50**3


class PolicySearch:
    """Evolves policies for a task, with the episode's return as their fitness.

    Args:
        method: The search's class, such as `SERENE`.
        env: An id, or anything else that `make` builds from.
        config: Settings that replace those of the task's preset.
        descriptor: Your own description of a behaviour, in place of `config.descriptor`.
        reward, task_weight: As for `Agent`, but the reward may not change during the search.
        init_from: The run or the archive of an earlier search, whose policies are the first to be evaluated.
        run_dir: Where to log and checkpoint. A run that is already there is resumed.
        fresh, allow_code_change, wrappers, eval_env, eval_env_kwargs, eval_wrappers: As for `Agent`.
        num_envs, device, backend, env_kwargs, workers: For `Population`.
    """

    budget_unit = "evaluations"
    progress_metric = "coverage"

    def __init__(
        self,
        method: type[Search],
        env: str | Callable[..., Any],
        config: SearchSettings | None = None,
        *,
        descriptor: Descriptor | None = None,
        reward: Reward | None = None,
        task_weight: float | None = None,
        init_from: PathLike | PolicyArchive | None = None,
        seed: int = 0,
        run_dir: PathLike | None = None,
        fresh: bool = False,
        allow_code_change: bool = False,
        num_envs: int | None = None,
        device: str | torch.device = "auto",
        backend: str = "auto",
        env_kwargs: Mapping[str, Any] | None = None,
        wrappers: Any = None,
        workers: int = 0,
        eval_env: Any = None,
        eval_env_kwargs: Mapping[str, Any] | None = None,
        eval_wrappers: Any = None,
    ) -> None:
        started = clock.now()
        distributed = single_process("a population method")
        keep_freed_memory()
        if not (isinstance(method, type) and issubclass(method, Search)):
            raise ConfigError(f"method must be the class of a search, such as SERENE; got {method!r}.")
        config = method.checked_config(config)
        require_kinds(reward=reward)
        self._reward = reward
        self._rescored: CoverageMap | None = None
        if not isinstance(descriptor, Descriptor | None):
            raise ConfigError(f"descriptor must be a Descriptor(function, fields), got {descriptor!r}.")
        if isinstance(config, FrameSettings) and (descriptor or config.descriptor not in ("final", "mean")):
            raise ConfigError(f"{method.name} learns its descriptor from images, so it takes no other.")
        env, env_kwargs = task_arguments(env, env_kwargs, wrappers)
        self._eval_task = eval_task = EvaluationTask.of(
            env,
            env_kwargs,
            wrappers,
            eval_env=eval_env,
            eval_env_kwargs=eval_env_kwargs,
            eval_wrappers=eval_wrappers,
        )
        identity = identify(
            env=environment_parts(env, env_kwargs),
            eval_env=eval_task and environment_parts(eval_task.source, eval_task.kwargs),
            descriptor=descriptor,
            reward=reward,
            algo=algorithm_parts(method, config, {}),
        )
        self._run = run = Run(run_dir, method, identity, distributed, seed, fresh, allow_code_change)
        self.seed = run.seed
        self._origin, earlier = read_origin(init_from, run)
        if earlier:
            config = inherited(config, earlier)
        backend, num_envs = run.stored_batch(env_name(env), backend, num_envs)
        trains_networks = isinstance(config, FrameSettings) or method.learns_from_steps
        self.device = choose_device(
            device, backend_for(env, backend, env_kwargs), has_large_networks=lambda: trains_networks
        )
        preset = search_preset(method, task_id(env, env_kwargs), self.device.type == "cuda")
        self._preset_evaluations = preset.steps
        settings = dict(preset.settings)
        if config.fields not in ((), settings.get("fields")):  # the preset's map is for its fields
            of_map = {"ranges", "map_cells", "cells", "descriptor"}
            settings = {key: settings[key] for key in settings.keys() - of_map}
        config = config.over({key: settings[key] for key in config.execution_only if key in settings})
        self.config = config.over(run.stored_settings(config) or settings)
        with run.generators.active():
            self.population = Population(
                env,
                self.config.hidden,
                obs_ranges=self.config.obs_ranges,
                unit_biases=self.config.unit_biases,
                reward=reward,
                task_weight=task_weight,
                keeps_steps=method.learns_from_steps,
                num_envs=num_envs,
                device=self.device,
                backend=backend,
                env_kwargs=env_kwargs,
                workers=workers,
            )
        try:
            with run.generators.active(self.device):
                self._build(method, descriptor, earlier)
            if eval_task:
                blank = self.population.policy(np.zeros(self.population.genome_size))
                observations, actions, name = eval_task.spaces()
                blank.check_spaces(space_as_trained(blank, observations, actions), actions, name)
            mark_as_built(self.search)
            if run.directory:
                self.checkpoint_state()  # refuses, before any work is done, what it could not hold
            run.make_room()
            run.attach(self, clock.now() - started)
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
        return self.coverage_map.archive(self.population.network)

    @property
    def policy(self) -> Policy:
        """The one with the highest return, by the latest rescoring if nothing was found since."""
        return (self._rescored.archive(self.population.network) if self._rescored else self.archive).best()

    def learn(self, evaluations: float | None = None, **options: Any) -> dict[str, Any]:
        """Search until `evaluations` in all, rounded up to a whole generation, and return the run's summary.

        The options are those of `Agent.learn`, but the intervals count evaluations, and the search
        stops once any policy's return reaches `target_return`.
        """
        if evaluations is None:
            evaluations = self._run.stored.get("evaluations", self._preset_evaluations)
        budget = checked("evaluations", evaluations, PositiveInt)
        chosen = RunOptions.of(options, log_every=budget // 200, has_directory=bool(self._run.directory))
        plan = Plan([Stage(budget)], f"{budget:,} evaluations in all", {"evaluations": budget})
        summary = TrainingLoop(self, self._run, plan, chosen).learn()
        if self.evaluations >= budget and self.search.metrics().get("reward_archive_size") == 0:
            logger.warning("No return was above algo.rewarded_above, so no emitter ever ran.")
        return summary

    @property
    def budget_spent(self) -> int:
        return self.evaluations

    def has_reached(self, target_return: float) -> bool:
        return bool((self.coverage_map.elites.fitness >= target_return).any())

    def advance(self, progress: float) -> Iteration:
        """Ask, evaluate and tell once."""
        genomes, is_exploring = self.search.ask(), self.search.is_exploring
        seed = branch(self.seed, f"episodes from {self.evaluations}")
        outcome = self.population.evaluate(
            genomes, *self._descriptors, episodes=self.config.episodes, seed=seed, **self._frame_options
        )
        self._rescored = None
        if outcome.played:
            self.search.learn_from(outcome.played, outcome.descriptors[-1], self.population.horizon)
        self.search.tell(
            outcome.returns, outcome.descriptors[-1] if outcome.frames is None else outcome.frames
        )
        self.coverage_map.add(genomes, outcome.returns, outcome.descriptors[0], is_exploring=is_exploring)
        return Iteration({}, outcome.steps)

    def logged_metrics(self) -> dict[str, float]:
        own = {name: float(value) for name, value in self.search.metrics().items()}
        return {"evaluations": self.evaluations, **self.coverage_map.metrics(), **own}

    def rescored_map(self) -> CoverageMap:
        """The same policies, each with its mean over new episodes. The luck that chose them is then gone."""
        if self._rescored is None:
            genomes, episodes = self.archive.genomes, max(1, self.config.rescore_episodes)
            seed = branch(self.seed, "rescoring")
            outcome = self.population.evaluate(
                genomes, self._descriptors[0], episodes=episodes, seed=seed, keep_steps=False
            )
            self._rescored = self.coverage_map.emptied()
            self._rescored.add(genomes, outcome.returns, outcome.descriptors[0], is_exploring=True)
        return self._rescored

    def run_evaluation(self, episodes: int) -> Evaluation:
        if self.config.rescore_episodes:
            self.rescored_map()
        return evaluate_run(self.policy, self.population.env, self._eval_task, episodes, seed=self.seed)

    def evaluation_metrics(self, evaluation: Evaluation) -> dict[str, float]:
        return self.logged_metrics() | self._rescored_metrics() | evaluation_row(evaluation)

    def record_episode(self, file: Path) -> None:
        record_run(self.policy, self.population.env, self._eval_task, file, self.seed)

    def run_summary(self, evaluation: Evaluation | None) -> dict[str, Any]:
        found = {"evaluations": self.evaluations, **self.coverage_map.metrics()}
        return found | self._rescored_metrics() | evaluation_summary(evaluation, greedy=True)

    def result_files(self) -> Mapping[str, Saveable]:
        archive = self.archive
        if self._rescored is None:
            return {FILE_NAME: archive, "policy.pt": archive.best()}
        rescored = self._rescored.archive(self.population.network)
        return {FILE_NAME: archive, RESCORED_FILE_NAME: rescored, "policy.pt": rescored.best()}

    def checkpoint_state(self) -> dict[str, Any]:
        return {
            "parts": {
                "search": save_state(self.search, self.device),
                "scoreboard": self.coverage_map.state_dict(),
            }
        }

    def restore_checkpoint(self, state: Mapping[str, Any], *, new_constants: bool) -> None:
        load_state(self.search, state["parts"]["search"], self.device, new_constants=new_constants)
        self.coverage_map.load_state_dict(state["parts"]["scoreboard"])
        if self.search.solution_size != self.population.genome_size:
            raise RuntimeError("The stored solutions have another length.")

    def settings(self) -> dict[str, Any]:
        """Everything that decides what is found, as plain values."""
        more: dict[str, Any] = {
            "num_envs": self.population.num_envs,
            "seed": self.seed,
            "descriptor": self._own_descriptor,
        }
        if self._reward or self.population.task_weight != 1:
            more |= {"reward": self._reward, "task_weight": self.population.task_weight}
        more |= self._eval_task.settings() if self._eval_task else {}
        return learner_settings(self.search.name, self.config, self.population.env, **more, **self._origin)

    def close(self) -> None:
        self.population.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _rescored_metrics(self) -> dict[str, float]:
        metrics = self._rescored.metrics() if self._rescored else {}
        return {f"rescored_{name}": value for name, value in metrics.items()}

    def _build(self, method: type[Search], own: Descriptor | None, earlier: PolicyArchive | None) -> None:
        size, ranges = self.population.genome_size, self._field_ranges()
        if "map_cells" not in self.config.explicit() and len(ranges) > 3:
            self.config = self.config.over({"map_cells": max(2, int(_MAP_CELLS ** (1 / len(ranges))))})
        self.config = config = dataclasses.replace(self.config, obs_ranges=self.population.network.obs_ranges)
        place = "mean" if config.descriptor == "mean" else "final"
        self._own_descriptor = own
        self._descriptors = [named_descriptor(place, config, ranges)]
        """The place on the map, then what the search is told if that is something else."""
        if own or config.descriptor != place:
            self._descriptors.append(own or named_descriptor(config.descriptor, config, ranges))
        for name in self._descriptors[-1].fields:
            self.population.field_size(name)
        self._frame_options: dict[str, Any] = {}
        if isinstance(config, FrameSettings):
            self._frame_options = {"frames": config.frames, "frame_size": config.frame_size}
        # The fields' ranges are not those of every descriptor.
        for_search = dataclasses.replace(config, ranges=None)
        options: dict[str, Any] = {"seed": self.seed, "device": self.device}
        if method.learns_from_steps:
            options["network"] = self.population.network
        if earlier:
            options["initial_solutions"] = first_genomes(earlier, self.population, self.seed)
        self.search = method(size, for_search, ranges=self._descriptors[-1].ranges, **options)
        is_judged = place == "final" and config.fields == ("position",)
        arena = ARENAS.get(self.population.env.name) if is_judged else None
        self.coverage_map = CoverageMap(config, ranges, size, arena)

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
