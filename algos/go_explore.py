"""Go-Explore: find rewards by returning to saved states, then learn to reach them without that help."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from ..core.datasets import Dataset
from ..core.env import ACTION_MASK
from ..core.errors import ConfigError, TrainingError
from ..core.rollout import Collector
from ..core.seeding import branch
from ..core.settings import NonNegative, PositiveFraction, PositiveInt, Range
from .ppo import PPO, PPOConfig
from .restoring.backward import BackwardStarts
from .restoring.cells import cell_names
from .restoring.demonstrations import replay
from .restoring.explorer import Explorer
from .training.evaluation import Evaluation
from .training.learner import Iteration, Plan, RunOptions, Saveable

logger = logging.getLogger("scoutrl")
_DEMONSTRATION_BYTES = 256 * 2**20
_LEVEL_SHARE = 0.25  # of the exploring steps, after which a level with a reward is left


@dataclass(frozen=True, kw_only=True)
class GoExploreConfig(PPOConfig):
    cells: tuple[str, ...] = ("auto",)
    """The fields that make a cell; `obs` is the observation. `auto` takes the agent's place if it can."""
    explore_share: PositiveFraction = 0.4
    """The share of the budget after which exploring stops, if it has found a reward by then."""
    levels: PositiveInt = 256
    """Exploring also stops once it has a trajectory for this many starts."""
    run_steps: Annotated[int, Range(1, 10_000)] = 16
    """Random steps after each return to a cell."""
    action_hold: NonNegative = 0.0
    """The mean steps for which a random action is held. 0 means 1 on MiniGrid, and elsewhere 1 to 16."""
    max_cells: Annotated[int, Range(2)] = 20_000
    """Beyond this many in a level, cells become coarser, or the most visited are forgotten."""


class GoExplore(PPO):
    """Go-Explore (Ecoffet et al., 2021), then PPO from ever earlier states of the trajectories it found."""

    name = "go_explore"
    Config = GoExploreConfig
    config: GoExploreConfig
    _can_be_distributed = False

    def build(self) -> None:
        env, config = self.env, self.config
        fields = self.objective.fields + config.critic_fields
        self._starts = BackwardStarts(env, fields, branch(self.seed, "starts"))
        super().build()
        self.explorer = Explorer(
            env,
            cell_names(env, config.cells),
            branch(self.seed, "exploring"),
            run_steps=config.run_steps,
            action_hold=config.action_hold or float(env.is_minigrid),
            max_cells=config.max_cells,
        )
        logger.info(f"Go-Explore's cells: {', '.join(self.explorer.names)}.")

    def make_collector(self, steps: int) -> Collector:
        return Collector(self._starts, self.objective, self.policy.frames, steps, self.config.critic_fields)

    def advance(self, progress: float) -> Iteration:
        explorer = self.explorer
        if not explorer.is_done:
            return self._explore()
        # The schedules of PPO and of the reward begin where exploring ended.
        self.objective.plan(self._budget - explorer.steps)
        start = progress * explorer.steps / self.steps
        return super().advance((progress - start) / (1 - start))

    @property
    def learning_steps(self) -> int:
        return self.steps - self.explorer.steps

    def demonstrations(self) -> Dataset:
        """The best trajectory of each level in which exploring has found a reward."""
        if (found := self._starts.demonstrations) is None:
            raise TrainingError("There are no demonstrations until exploring has ended with a reward.")
        return Dataset.from_arrays(
            **found.steps,
            observation_space=self.env.observation_space,
            action_space=self.env.action_space,
            trust_ends=True,
            name="the demonstrations",
        )

    def logged_metrics(self) -> dict[str, float]:
        return self._starts.take_metrics()

    def run_summary(self, evaluation: Evaluation | None) -> dict[str, Any]:
        explorer = self.explorer
        return super().run_summary(evaluation) | {
            "used_restores": True,
            "cells": list(explorer.names),
            "exploring_steps": explorer.steps,
            "levels_explored": explorer.levels_explored,
            "levels_solved": explorer.levels_solved,
        }

    def result_files(self) -> Mapping[str, Saveable]:
        found = self._starts.demonstrations
        return {**super().result_files(), **({"demonstrations.npz": found} if found else {})}

    def _plan(self, budget: int, options: RunOptions) -> Plan:
        self._budget = budget
        return super()._plan(budget, options)

    def _load_inputs(self) -> None:
        super()._load_inputs()
        env = self.env
        if not env.can_restore:
            raise ConfigError(
                f"Go-Explore must put single environments back into saved states, and {env.name} on the "
                f"{env.backend} backend cannot. Only the native, mujoco and warp backends can: "
                "`scoutrl list envs` shows their tasks. For others, use algo=ppo with a bonus such as "
                "reward=count or reward=etd."
            )
        if env.num_envs < 2:
            raise ConfigError(
                "Go-Explore needs num_envs of at least 2: one is never restored, and measures the return."
            )
        if ACTION_MASK in env.fields:
            raise ConfigError(
                f"Go-Explore's random play cannot keep to the action masks of {env.name}. Use algo=ppo, with "
                "a bonus such as reward=count or reward=etd."
            )
        cell_names(env, self.config.cells)

    def _explore(self) -> Iteration:
        explorer, config, before = self.explorer, self.config, self.explorer.steps
        budget = config.explore_share * self._budget
        explorer.explore()
        metrics = {"explore/cells": len(explorer.archive), "explore/best_gain": explorer.level.best_gain}
        if explorer.is_level_over(_LEVEL_SHARE * budget):
            explorer.next_level()
        solved = explorer.levels_solved
        held_bytes = explorer.state_bytes * sum(len(each.actions) for each in explorer.solved)
        is_enough = len(explorer.solved) >= config.levels or held_bytes > _DEMONSTRATION_BYTES
        if is_enough or (explorer.steps >= budget and (solved or explorer.rewards_vary)):
            self._stop_exploring()
        if explorer.steps >= self._budget:
            logger.warning(
                f"Exploring has taken all {explorer.steps:,} steps, so the policy is untrained. Raise steps"
                + ("." if solved else f": no reward was found, with cells of {', '.join(explorer.names)}.")
            )
        return Iteration(metrics | {"explore/levels_solved": solved}, explorer.steps - before)

    def _stop_exploring(self) -> None:
        explorer = self.explorer
        explorer.finish()
        if explorer.solved:
            found = replay(self.env, explorer.solved, explorer.gain)
            self._starts.follow(found, explorer.gain)
            logger.info(
                f"Exploring took {explorer.steps:,} steps, and found a reward in {len(found.lengths)} of "
                f"{explorer.levels_explored} levels, by paths of about {found.lengths.median():,} steps."
            )
        else:
            logger.warning("Exploring found no return above 0, so PPO goes on without demonstrations.")
        self.restart_episodes(branch(self.seed, "after exploring"))
