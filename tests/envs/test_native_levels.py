"""Levels generated in the kernel can be finished, and are distributed as the reference's are."""

import numpy as np
import pytest
import torch
from native_planner import Planner
from native_support import GRID_IDS, encode_level, grid_reference, native, states_of

from scoutrl.envs.native.grid import state as layout
from scoutrl.envs.native.grid.rules import DONE
from scoutrl.envs.native.grid.state import CELLS, GOAL_AT, KEY, X, Y, color_of, kind_of

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")

CAN_LOSE_A_KEY = [f"MiniGrid-ObstructedMaze-{name}-v0" for name in ("2Dlhb", "1Q", "2Q", "Full")]
"""In these, as in the reference, a ball can be put on top of a box."""
TWELVE_ROOMS = "MiniGrid-MultiRoom-N12-S10-v0"
"""The reference takes 0.2 s for each of its levels. Their generator is that of the shorter chains."""


def generate(env_id, count, **env_kwargs):
    env = native(env_id, count, **env_kwargs)
    env.reset()
    env.reset()  # a level must not depend on what the last one left behind
    grid = env.task.params
    return env, states_of(env)[:, : CELLS + grid.width * grid.height]


def unfinished(env):
    """Which of the current episodes the planner does not win."""
    grid = env.task.params
    planners = {index: Planner(grid.width, grid.height, index) for index in range(env.num_envs)}
    failed = np.ones(env.num_envs, bool)
    while planners:
        states, actions = states_of(env), np.full(env.num_envs, DONE)
        for index, planner in planners.items():
            actions[index] = planner.act(states[index])
        result = env.step(torch.from_numpy(actions))
        over = (result.terminated | result.truncated).numpy() | (actions == DONE)
        for index in [index for index in planners if over[index]]:
            failed[index] = result.reward[index] == 0
            del planners[index]
    return failed


@pytest.mark.parametrize("env_id", GRID_IDS)
def test_levels_can_be_finished(env_id, count=24):
    env, states = generate(env_id, count, max_steps=5000)
    cells = states[:, CELLS:]
    keys = ((kind_of(cells) == KEY) | (cells & layout.HOLDS_KEY != 0)).sum(axis=1)
    has_all_keys = keys >= (cells & layout.LOCKED != 0).sum(axis=1)
    assert has_all_keys.all() or env_id in CAN_LOSE_A_KEY
    assert not (unfinished(env) & has_all_keys).any()


def traits(states, width):
    """Small whole numbers that describe each level: its cells, its header and how its parts relate."""
    cells, rows = states[:, CELLS:], np.arange(len(states))
    agent, goal = states[:, [X, Y]], np.stack(np.divmod(states[:, GOAL_AT], width)[::-1], axis=1)
    kinds, colors = kind_of(cells), color_of(cells)
    ahead = (agent[:, 1] * width + agent[:, 0]) + np.array([1, width, -1, -width])[
        states[:, layout.DIRECTION]
    ]
    goal_color, door_color = (colors[rows, states[:, slot]] for slot in (GOAL_AT, layout.DOOR_AT))
    key = ((kinds == KEY) | (cells & layout.HOLDS_KEY != 0)).argmax(axis=1)
    doors = [((kinds == layout.DOOR) & (colors == color)).sum(axis=1) for color in range(6)]
    summaries = [
        *states[:, :CELLS].T,
        *goal.T,
        *abs(agent - goal).T,
        abs(key % width - agent[:, 0]) + abs(key // width - agent[:, 1]),
        kinds[rows, ahead],
        kinds[rows, key] == kinds[rows, states[:, GOAL_AT]],
        goal_color,
        door_color,
        goal_color == door_color,
        *doors,
        np.max(doors, axis=0),
        *((kinds == kind).sum(axis=1) for kind in range(layout.EMPTY, layout.LAVA + 1)),
    ]
    return np.stack(summaries, axis=1), cells


def surprise(sample, population):
    """The largest Chernoff exponent over events: chance alone exceeds s with probability e**-s for each."""
    seen = sample.mean(axis=0)
    chance = (population.sum(axis=0) + 0.5) / (len(population) + 1)
    divergence = sum(
        p * np.log(np.maximum(p, 1e-12) / q) for p, q in ((seen, chance), (1 - seen, 1 - chance))
    )
    return len(sample) * divergence.max()


def largest_surprise(sample, population, width):
    (summaries, cells), (our_summaries, our_cells) = traits(sample, width), traits(population, width)
    thresholds = np.quantile(our_summaries, np.linspace(0, 1, 13), axis=0)
    scores = [surprise(summaries <= bound, our_summaries <= bound) for bound in thresholds]
    scores += [surprise(summaries >= bound, our_summaries >= bound) for bound in thresholds]
    contents = np.flatnonzero(
        np.bincount(cells.ravel(), minlength=2**15) + np.bincount(our_cells.ravel(), minlength=2**15)
    )
    scores += [surprise(cells == content, our_cells == content) for content in contents]
    scores += [
        surprise(kind_of(cells) == kind, kind_of(our_cells) == kind) for kind in set(kind_of(contents))
    ]
    return max(scores)


def reference_levels(env_id, count):
    world = grid_reference(env_id).unwrapped
    world.reset(seed=0)
    world.gen_obs = dict  # the view takes longer to compute than the level
    levels = []
    for _ in range(count):
        world.reset()
        levels.append(encode_level(world))
    return np.array(levels)


def test_twelve_rooms_are_always_joined_by_eleven_doors():
    _, states = generate(TWELVE_ROOMS, 300)
    assert ((kind_of(states[:, CELLS:]) == layout.DOOR).sum(axis=1) == 11).all()


@pytest.mark.parametrize("env_id", [env_id for env_id in GRID_IDS if env_id != TWELVE_ROOMS])
def test_levels_are_distributed_as_the_references(env_id, count=200):
    env, ours = generate(env_id, 15 * count)
    assert largest_surprise(reference_levels(env_id, count), ours, env.task.params.width) < 15


def test_the_comparison_tells_near_relatives_apart():
    _, three_rivers = generate("MiniGrid-LavaCrossingS9N3-v0", 3000)
    assert largest_surprise(reference_levels("MiniGrid-LavaCrossingS9N2-v0", 200), three_rivers, 9) > 15
    _, never_covered = generate("MiniGrid-ObstructedMaze-Full-v1", 3000)
    assert largest_surprise(reference_levels("MiniGrid-ObstructedMaze-Full-v0", 200), never_covered, 16) > 15
