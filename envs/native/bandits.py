"""A bandit whose arms are drawn anew for each episode, so that exploring it well can be learned."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from numba.extending import register_jitable

from .rng import uniform
from .task import Array, StateField, Task

ELAPSED, REGRET, FIRST_ARM = range(3)


class Params(NamedTuple):
    arms: int
    pulls: int


@register_jitable
def _reset(state: Array, params: Params, rng: Array) -> None:
    state[ELAPSED] = state[REGRET] = 0
    for arm in range(params.arms):
        state[FIRST_ARM + arm] = uniform(rng, 0.0, 1.0)


@register_jitable
def _step(state: Array, action: int, step_count: int, params: Params, rng: Array) -> tuple[float, bool]:
    best = 0.0
    for arm in range(params.arms):
        best = max(best, state[FIRST_ARM + arm])
    state[REGRET] += best - state[FIRST_ARM + action]
    state[ELAPSED] = step_count / params.pulls
    return 1.0 if uniform(rng, 0.0, 1.0) < state[FIRST_ARM + action] else 0.0, step_count >= params.pulls


@register_jitable
def _observe(state: Array, params: Params, obs: tuple[Array, ...]) -> None:
    obs[0][0] = state[ELAPSED]


def recurring_bandits(env_id: str, arms: int = 3, max_steps: int | None = None) -> Task:
    pulls = int(max_steps or 50)
    return Task(
        name=env_id,
        reset=_reset,
        step=_step,
        observe=_observe,
        observation_space=spaces.Box(0, 1, (1,), np.float32),
        action_space=spaces.Discrete(arms),
        state_size=FIRST_ARM + arms,
        params=Params(arms, pulls),
        max_episode_steps=pulls,
        fields={
            "regret": StateField(
                "What always pulling the best arm would have earned beyond this episode's pulls, on average",
                lambda state: state[:, REGRET],
            ),
            "arm_probabilities": StateField(
                "Each arm's probability of a reward of 1", lambda state: state[:, FIRST_ARM:], (arms,)
            ),
        },
    )


TASKS = {"RecurringBandits-v0": recurring_bandits}
