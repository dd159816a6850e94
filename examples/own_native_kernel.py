"""Your own task as a compiled kernel, trained with PPO. The same functions compile for CUDA.

python examples/own_native_kernel.py [steps]
"""

import sys
from typing import NamedTuple

from gymnasium import spaces
from numba.extending import register_jitable

from scoutrl.algos import PPO, evaluate
from scoutrl.envs.native.driver import NativeEnv
from scoutrl.envs.native.rng import uniform
from scoutrl.envs.native.task import StateField, Task

POSITION, VELOCITY = range(2)


class Params(NamedTuple):
    thrust: float
    tolerance: float


@register_jitable
def reset(state, params, rng):
    state[POSITION], state[VELOCITY] = uniform(rng, -1.0, 1.0), 0.0


@register_jitable
def step(state, action, step_count, params, rng):
    state[VELOCITY] += params.thrust * action
    state[POSITION] += 0.2 * state[VELOCITY]
    docked = abs(state[POSITION]) < params.tolerance and abs(state[VELOCITY]) < params.tolerance
    return 1.0 if docked else 0.0, docked  # reward, terminated


@register_jitable
def observe(state, params, obs):
    obs[0][POSITION], obs[0][VELOCITY] = state[POSITION], state[VELOCITY]


# Bring a craft to rest at the origin. Only docking is rewarded.
DOCKING = Task(
    name="Docking",
    reset=reset,
    step=step,
    observe=observe,
    observation_space=spaces.Box(-50.0, 50.0, (2,)),
    action_space=spaces.Discrete(3, start=-1),
    state_size=2,
    params=Params(thrust=0.2, tolerance=0.1),
    max_episode_steps=40,
    fields={"distance": StateField("Distance from the dock (m)", lambda state: state[:, POSITION].abs())},
)


def main(steps: int = 100_000):
    config = PPO.Config(lr=3e-3, gamma=0.95, rollout_steps=32, minibatch_size=512, epochs=4)
    agent = PPO(NativeEnv(DOCKING, num_envs=128, seed=0), config, seed=0)  # add device="cuda" for a GPU
    trial = NativeEnv(DOCKING, num_envs=100)
    print("Before training:", evaluate(agent.policy, trial))
    agent.learn(steps)
    print("After training: ", evaluation := evaluate(agent.policy, trial))
    return evaluation


if __name__ == "__main__":
    main(*(int(float(steps)) for steps in sys.argv[1:2]))
