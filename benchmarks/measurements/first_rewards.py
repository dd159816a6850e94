"""How soon Go-Explore's search finds a level's first reward, and whether random play does at all."""

import torch

from ...algos import GoExplore
from ...algos.restoring.demonstrations import replay
from ...core.env import Env
from ...core.tree import tree_map
from ..json_files import Row


def first_rewards(env: str, levels: int, steps: int, seed: int = 0) -> Row:
    """The steps to the first reward on each level, or None if it took more than `steps`."""
    searched, played, lengths = [], [], []
    with GoExplore(env, seed=seed, device="cpu") as agent:
        explorer, generator = agent.explorer, torch.Generator().manual_seed(seed)
        for _ in range(levels):
            while not explorer.level.best_gain and explorer.level_steps < steps:
                explorer.explore()
            searched.append(explorer.level_steps if explorer.level.best_gain else None)
            played.append(_random_play(agent.env, explorer.start, steps, generator))
            explorer.next_level()
        if explorer.solved:  # this plays each trajectory again, and raises unless it earns the same
            lengths = replay(agent.env, explorer.solved, explorer.gain).lengths.tolist()
    return {
        "seed": seed,
        "cells": list(explorer.names),
        "go_explore": searched,
        "random play": played,
        "trajectory lengths": lengths,
    }


def _random_play(
    env: Env, start: dict[str, torch.Tensor], steps: int, generator: torch.Generator
) -> int | None:
    """Whole episodes of uniform discrete actions, each from `start`."""
    starts = tree_map(lambda row: row.expand(env.num_envs, *row.shape[1:]), start)
    ended = torch.ones(env.num_envs, dtype=torch.bool)
    for taken in range(env.num_envs, steps + env.num_envs, env.num_envs):
        if len(rows := ended.nonzero()[:, 0]):
            env.restore_instances(rows, tree_map(lambda each, rows=rows: each[rows], starts), with_rng=True)
        step = env.step(torch.randint(int(env.action_space.n), (env.num_envs,), generator=generator))  # type: ignore[attr-defined]
        if step.reward.max() > 0:
            return taken
        ended = step.terminated | step.truncated
    return None
