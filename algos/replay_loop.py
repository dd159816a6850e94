"""What every learner with a replay does in an iteration: step, store, learn, and again."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..core.errors import TrainingError
from ..core.moments import RewardScale
from ..core.replay import Replay
from ..core.reward import sum_of_terms
from .iteration_metrics import require_finite

if TYPE_CHECKING:
    from .agent import Agent


def play_and_learn(
    agent: "Agent",
    replay: Replay,
    collect: Callable[[int], None],
    learn: Callable[[int, int], Mapping[str, Tensor | float]],
    reward_scale: RewardScale | None = None,
    fixed_statistics: bool = True,
) -> dict[str, Tensor | float]:
    """`collect` is told the steps so far, and `learn` the steps before and after that collection."""
    collector, objective, count = agent.collector, agent.objective, agent.env.num_envs
    metrics: dict[str, Tensor | float] = {}
    terms: list[dict[str, Tensor]] = []
    for steps in range(agent.steps, agent.steps + agent.steps_per_iteration, count):
        try:
            collect(steps)
            collector.check()
        except TrainingError:
            # A NaN in the losses reaches the environment, as an action, before the iteration ends.
            require_finite(_reward_means(terms) | metrics)
            raise
        objective.absorb(collector.rollout)
        with torch.no_grad():
            terms.append(objective.terms(collector.rollout.flatten()))
        if reward_scale is not None:
            reward_scale.update(sum_of_terms(terms[-1]))
        preprocessor, obs = agent.policy.preprocessor, collector.rollout.flatten().obs
        preprocessor.admit(obs) if fixed_statistics else preprocessor.update(obs)
        replay.add(collector.rollout)
        metrics |= objective.update(collector.rollout)
        if objective.is_ready:
            metrics |= learn(steps, steps + count)
    return metrics | _reward_means(terms)


def _reward_means(terms: list[dict[str, Tensor]]) -> dict[str, Tensor | float]:
    names = terms[0] if terms else ()
    return {f"reward/{name}": torch.cat([each[name] for each in terms]).mean() for name in names}
