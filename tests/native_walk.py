"""A task as a user would write it: a noisy walk, with nested observations and actions that start at -1."""

import torch
from gymnasium import spaces
from numba.extending import register_jitable

from scoutrl.envs.native.rng import integer
from scoutrl.envs.native.task import StateField, Task


@register_jitable
def reset(state, params, rng):
    state[0] = 0


@register_jitable
def step(state, action, step_count, params, rng):
    state[0] += action * integer(rng, 1, 3)
    return 1.0 if state[0] >= 5 else 0.0, state[0] >= 5


@register_jitable
def observe(state, params, obs):
    ahead, powers, sign = obs
    ahead[0] = state[0] > 0
    for index in range(4):
        powers[index] = state[0] ** index
    sign[0] = max(-1, min(1, state[0]))


WALK = Task(
    name="Walk",
    reset=reset,
    step=step,
    observe=observe,
    observation_space=spaces.Dict(
        ahead=spaces.MultiBinary(1),
        more=spaces.Tuple((spaces.Box(-1e5, 1e5, (2, 2)), spaces.Discrete(3, start=-1))),
    ),
    action_space=spaces.Discrete(3, start=-1),
    state_size=1,
    state_dtype=torch.int64,
    max_episode_steps=10,
    fields={"position": StateField("Distance walked (steps)", lambda state: state[:, 0])},
)
