"""Global and episodic counts of positions, in one fixed maze and in a new maze each episode.

python examples/maze_bonuses.py [steps] [seeds]
"""

import sys
from typing import NamedTuple

import torch
from gymnasium import spaces
from numba.extending import register_jitable

from scoutrl.algos import PPO, evaluate
from scoutrl.envs.native.driver import NativeEnv
from scoutrl.envs.native.rng import integer
from scoutrl.envs.native.task import StateField, Task
from scoutrl.rewards import Count, EpisodicCount, GlobalCount

SIDE = 11
CELLS = SIDE * SIDE
# The state: the agent's cell, its last move, and each cell's openings as four bits.
CELL, LAST_MOVE, OPENINGS = range(3)
MOVES = (1, SIDE, -1, -SIDE)


class Params(NamedTuple):
    fixed_seed: int
    """0 for a new maze each episode."""


@register_jitable
def reset(state, params, rng):
    """Digs a maze without loops. Going on from a random cell now and then gives it many branches."""
    if params.fixed_seed:
        rng[0] = params.fixed_seed
    for index in range(len(state)):
        state[index] = 0
    cell, dug = 0, 1
    while dug < CELLS:
        x, y, move = cell % SIDE, cell // SIDE, integer(rng, 0, 4)
        inside = (x < SIDE - 1, y < SIDE - 1, x > 0, y > 0)[move]
        if inside and state[OPENINGS + cell + MOVES[move]] == 0:
            state[OPENINGS + cell] |= 1 << move
            cell, dug = cell + MOVES[move], dug + 1
            state[OPENINGS + cell] = 1 << (move + 2) % 4
        elif integer(rng, 0, 4) == 0:
            other = integer(rng, 0, CELLS)
            cell = other if state[OPENINGS + other] else cell


@register_jitable
def step(state, action, step_count, params, rng):
    if state[OPENINGS + state[CELL]] >> action & 1:
        state[CELL], state[LAST_MOVE] = state[CELL] + MOVES[action], action
    arrived = state[CELL] == CELLS - 1
    return 1.0 if arrived else 0.0, arrived


@register_jitable
def observe(state, params, obs):
    obs[0][0], obs[0][1] = state[CELL] % SIDE, state[CELL] // SIDE
    obs[0][2], obs[0][3] = state[OPENINGS + state[CELL]], state[LAST_MOVE]


def maze(fixed_seed):
    return Task(
        name="Maze",
        reset=reset,
        step=step,
        observe=observe,
        observation_space=spaces.MultiDiscrete([SIDE, SIDE, 16, 4]),
        action_space=spaces.Discrete(4),
        state_size=OPENINGS + CELLS,
        state_dtype=torch.int16,
        params=Params(fixed_seed),
        max_episode_steps=150,
        fields={"cell": StateField("The agent's cell, row by row", lambda state: state[:, CELL])},
    )


BONUSES = {
    "none": lambda: None,
    "global": lambda: GlobalCount(0.003, fields=["cell"], normalize="mean"),
    "episodic": lambda: EpisodicCount(0.003, fields=["cell"], first_visit=True, normalize="mean"),
    "product": lambda: Count(0.003, fields=["cell"]),
}


def success(fixed, bonus, steps, seed):
    task = maze(seed + 1 if fixed else 0)
    config = PPO.Config(
        rollout_steps=32, minibatch_size=1024, epochs=3, lr=3e-3, entropy_weight=0.02, activation="relu"
    )
    agent = PPO(NativeEnv(task, num_envs=128, seed=seed), config, reward=BONUSES[bonus](), seed=seed)
    agent.learn(steps, progress=False)
    return evaluate(agent.policy, NativeEnv(task, num_envs=100), deterministic=False).mean


def main(steps=200_000, seeds=3):
    for fixed, title in ((True, "one maze"), (False, "new mazes")):
        for bonus in BONUSES:
            rates = [f"{success(fixed, bonus, steps, seed):.0%}" for seed in range(seeds)]
            print(f"{title}, {bonus}: {' / '.join(rates)}", flush=True)


if __name__ == "__main__":
    main(*(int(float(number)) for number in sys.argv[1:3]))
