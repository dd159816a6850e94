"""A `Reward` as the fitness of a population."""

import dataclasses

import torch
from torch import Tensor

from ...core.env import Env
from ...core.errors import ConfigError
from ...core.reward import Objective, Reward, RewardContext
from ...core.transition import Transition


class Fitness:
    """Scores the steps of `env`, the one batch that the reward is bound to."""

    def __init__(self, reward: Reward | None, task_weight: float, env: Env) -> None:
        for each in reward.modules() if reward else ():
            if isinstance(each, Reward) and not each.is_stationary:
                raise ConfigError(
                    f"The reward {each.name} changes during training, so the fitness of earlier policies "
                    "would go stale. Use a program, or reward=saved for one that a run has learned. A "
                    "fixed reward of your own says so with `is_stationary = True`."
                )
        # Fitness is not discounted.
        self._objective = Objective(reward, task_weight, RewardContext.of(env, 1.0, 0)).to(env.device)
        self.fields = self._objective.fields

    def begin_episodes(self) -> None:
        if self._objective.reward:
            self._objective.reward.forget_episodes()

    def __call__(self, step: Transition) -> Tensor:
        reward = self._objective.reward
        step = dataclasses.replace(step, note=reward.observe(step)) if reward else step
        self._objective.absorb(step.map(lambda values: torch.unsqueeze(values, 0)))
        return self._objective.total(step)
