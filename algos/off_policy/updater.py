"""When updates happen, and the path of each from a source to the algorithm."""

import functools
import math
from dataclasses import dataclass
from typing import TypeAlias, cast

import torch
from torch import Tensor

from ...core.nn.features import Features
from .algorithm import Algorithm
from .batch import make_batch
from .networks import dormant_share
from .sources import ReplaySource, Source
from .targets import TD_ERRORS

Metrics: TypeAlias = dict[str, Tensor | float]

WORK_PER_ITERATION = 50
"""Steps or updates between opportunities to log, save and stop."""
CRITIC_WARMUP_UPDATES = 1000
"""After a warm start, the critics make this many before the policy learns."""


@dataclass(frozen=True)
class UpdateSchedule:
    """Updates begin after `first_step` steps, and are numbered on from `earlier_updates`."""

    updates_per_step: float = 1.0
    first_step: int = 0
    earlier_updates: int = 0

    def updates_by(self, steps: int) -> int:
        due = max(steps - self.first_step, 0) * self.updates_per_step
        return self.earlier_updates + math.floor(due + 1e-9)


class Updater:
    """Draws batches from `source`, and has `algorithm` learn from them."""

    def __init__(self, algorithm: Algorithm, source: Source, schedule: UpdateSchedule) -> None:
        self.algorithm, self.source, self.schedule = algorithm, source, schedule
        self._actor_every = getattr(algorithm.config, "actor_every", 1)
        self._latest: Features | None = None
        # `update` with and without the actor. On a GPU each is replayed as a graph.
        self._updates = {
            with_actor: algorithm.graphed(functools.partial(self.update, with_actor), source.capturable)
            for with_actor in (False, True)
        }

    def run(self, start: int, stop: int) -> Metrics:
        """Make the updates that fall due between two counts of steps, and return the latest metrics."""
        metrics: Metrics = {}
        for with_actor in self.due(start, stop):
            metrics |= self._updates[with_actor]()
        return metrics | {"updates": self.schedule.updates_by(stop)}

    def slow_metrics(self) -> dict[str, float]:
        """Those that are measured only for the log, on the latest batch."""
        if self._latest is None:
            return {}
        return {"dormant_share": dormant_share(self.algorithm.policy, self._latest).item()}

    def due(self, start: int, stop: int) -> tuple[bool, ...]:
        """For each of those updates, whether the actor learns from it."""
        updates = range(self.schedule.updates_by(start), self.schedule.updates_by(stop))
        return tuple(update % self._actor_every == 0 for update in updates)

    def update(self, with_actor: bool) -> dict[str, Tensor]:
        algorithm, source = self.algorithm, self.source
        with torch.no_grad():
            sample = source.sample(algorithm.config.batch_size)
        batch = make_batch(
            sample,
            algorithm.policy,
            algorithm.reward_scale,
            algorithm.generator,
            critic_fields=algorithm.critic_fields,
            random_shift=algorithm.config.random_shift,
            with_actor=with_actor,
            with_next=algorithm.uses_rewards,
        )
        metrics = algorithm.update(batch)
        self._latest = batch.detached
        if batch.weight is not None:  # a source that gives weights must take the new priorities
            cast(ReplaySource, source).update_priorities(batch.index, metrics[TD_ERRORS])
        return {name: value.detach() for name, value in metrics.items() if name != TD_ERRORS}
