"""What every learner with a replay does in an iteration: step, store, learn, and again."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...core.errors import TrainingError
from ...core.replay import Replay
from ...core.reward import sum_of_terms
from ...core.rollout.recording import random_actions
from ...core.transition import Transition
from ...core.tree import Tree, tree_map
from ..training.iteration_metrics import require_finite
from .algorithm import Algorithm
from .sources import ReplaySource, Source
from .updater import WORK_PER_ITERATION, Metrics, Updater, UpdateSchedule

_MOST_UPDATES_IN_A_GRAPH = 32


class OnlineLoop:
    """Actions are uniformly random for `warmup_steps`, and then the algorithm's own.

    With `fixed_statistics`, observations keep the mean and the scale that a dataset gave them.
    `example` and `replay_options` are for `Replay`, and `build_source` turns that into the source of batches.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        example: Transition,
        build_source: Callable[[ReplaySource], Source],
        schedule: UpdateSchedule,
        *,
        warmup_steps: int = 0,
        fixed_statistics: bool = False,
        **replay_options: Any,
    ) -> None:
        self.collector = collector = algorithm.collector
        self.replay = Replay(
            algorithm.config.buffer_size,
            example,
            generator=algorithm.generator,
            gamma=algorithm.config.gamma,
            max_episode_steps=algorithm.env.max_episode_steps,
            frames=collector.frames,
            **replay_options,
        )
        self.played = ReplaySource(self.replay, collector.objective)
        self.updater = Updater(algorithm, build_source(self.played), schedule)
        self.warmup_steps, self.fixed_statistics = warmup_steps, fixed_statistics
        self._algorithm, self._env, self._policy = algorithm, algorithm.env, algorithm.policy
        self._collect = algorithm.graphed(lambda: collector.collect(self._act), collector.capturable)
        work_per_round = self._env.num_envs * max(schedule.updates_per_step, 1)
        self.steps_per_iteration = self._env.num_envs * max(1, int(WORK_PER_ITERATION / work_per_round))
        # A reward of its own, or a monitor, learns on the host between a step and its updates.
        is_all_on_gpu = (
            collector.capturable and self.updater.source.capturable and not collector.objective.watchers
        )
        self._whole_steps = functools.cache(self._graph_of_step) if is_all_on_gpu else None
        rounds = self.steps_per_iteration // self._env.num_envs if is_all_on_gpu else 0
        self._log = example.map(lambda values: values.new_zeros(rounds, *values.shape))
        self._logged = torch.zeros(1, dtype=torch.int64, device=self.replay.device)

    def iterate(self, start: int) -> Metrics:
        """`start` counts the steps so far."""
        if self._whole_steps and start > 0:
            return self._iterate_in_graphs(start, self._whole_steps)
        collector, objective, num_envs = self.collector, self.collector.objective, self._env.num_envs
        critic_fields = self._algorithm.critic_fields
        metrics: Metrics = {}
        terms: list[dict[str, Tensor]] = []
        seen: list[Tree] = []
        for steps in range(start, start + self.steps_per_iteration, num_envs):
            try:
                self._collect() if steps >= self.warmup_steps else collector.collect(self._act_randomly)
                collector.check()
            except TrainingError:
                # A NaN in the losses reaches the environment, as an action, before the iteration ends.
                require_finite(_reward_means(terms) | metrics)
                raise
            step = self._latest_step
            objective.absorb(collector.rollout)
            with torch.no_grad():
                terms.append(objective.terms(step))
            self._algorithm.reward_scale.update(sum_of_terms(terms[-1]))
            self.replay.add(collector.rollout)
            metrics |= objective.update(collector.rollout)
            seen.append(tree_map(torch.clone, (step.obs, step.fields if critic_fields else None)))
            if steps == 0:  # no update may see raw observations
                self._update_statistics(seen)
            if objective.is_ready:  # a learned reward may still be waiting for its first labels
                metrics |= self.updater.run(steps, steps + num_envs)
        self._update_statistics(seen)
        return metrics | _reward_means(terms)

    def _iterate_in_graphs(
        self, start: int, graph_of_step: Callable[[bool, tuple[bool, ...]], Any]
    ) -> Metrics:
        """The host waits for the GPU only at the end, to check the steps and take their statistics."""
        metrics: Metrics = {}
        num_envs, stop = self._env.num_envs, start + self.steps_per_iteration
        self._logged.zero_()
        for steps in range(start, stop, num_envs):
            due = self.updater.due(steps, steps + num_envs)
            fits = len(due) <= _MOST_UPDATES_IN_A_GRAPH
            metrics |= graph_of_step(steps < self.warmup_steps, due if fits else ())()
            if not fits:
                metrics |= self.updater.run(steps, steps + num_envs)
        self.collector.check(self._log)
        played = self._log.flatten()
        self._update_statistics([(played.obs, played.fields)])
        updates = {"updates": self.updater.schedule.updates_by(stop)}
        return metrics | updates | _reward_means([self.collector.objective.terms(played)])

    def _graph_of_step(self, is_random: bool, due: tuple[bool, ...]) -> Any:
        def step() -> Metrics:
            collector, metrics = self.collector, Metrics()
            collector.collect(self._act_randomly if is_random else self._act)
            self._algorithm.reward_scale.update(collector.objective.total(self._latest_step))
            self.replay.add(collector.rollout)
            self._log.map(
                lambda log, values: log.index_copy_(0, self._logged, values.to(log.dtype)), collector.rollout
            )
            self._logged += 1
            for with_actor in due:
                metrics |= self.updater.update(with_actor)
            return metrics

        return self._algorithm.graphed(step)

    @functools.cached_property
    def _latest_step(self) -> Transition:
        """A view of the rollout, which the collector refills in place."""
        return self.collector.rollout.flatten()

    def _update_statistics(self, seen: list[Tree]) -> None:
        """This empties `seen`. Doing it at every step would slow small networks by a tenth."""
        preprocessor, critic_fields = self._policy.preprocessor, self._algorithm.critic_fields
        if seen and (preprocessor.normalizer or critic_fields):
            obs, fields = tree_map(lambda *parts: torch.cat(parts), *seen)
            preprocessor.admit(obs) if self.fixed_statistics else preprocessor.update(obs)
            if critic_fields:
                critic_fields.update(fields)
        seen.clear()

    def _act(self, obs: Tree) -> tuple[Tensor, None]:
        features, mask = self._policy.preprocessor(obs), self._env.current_action_mask()
        return self._policy.to_env(self._algorithm.explore(features, mask)), None

    def _act_randomly(self, obs: Tree) -> tuple[Tensor, None]:
        algorithm = self._algorithm
        if algorithm.pink_noise is None:
            return random_actions(self._policy.to_env, self._env, algorithm.generator), None
        return self._policy.to_env(algorithm.pink_noise.uniform(algorithm.generator)), None


def _reward_means(terms: list[dict[str, Tensor]]) -> Metrics:
    names = terms[0] if terms else ()
    return {f"reward/{name}": torch.cat([each[name] for each in terms]).mean() for name in names}
