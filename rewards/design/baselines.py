"""What a designed reward must beat: random actions, and doing nothing."""

import numpy as np
import torch
from gymnasium import spaces

from ...core.actions import ActionScaler, ActionSpec
from ...core.env import ACTION_MASK, Env, Seed
from ...core.rollout.recording import record_episodes
from ...envs.documentation import GRID_ACTIONS, has_grid_actions
from ..programs import ProgramError
from .candidates import Estimate
from .fitness import Fitness

_MOST_CHOICES = 4


def idle_fitness(env: Env, fitness: Fitness, seed: Seed) -> Estimate | None:
    """That of an action of 0. Of a few discrete actions, none of which need be idle, each is tried.

    None under action masks, which may forbid any constant action, and where it leaves fitness undefined.
    """
    if ACTION_MASK in env.fields:
        return None
    space, scaler = env.action_space, ActionScaler(ActionSpec.of(env.action_space))
    if isinstance(space, spaces.Box):
        actions = [
            torch.as_tensor(np.clip(np.zeros_like(space.low), space.low, space.high))[None].to(scaler.dtype)
        ]
    else:
        choices = range(
            scaler.spec.sizes[0] if max(scaler.spec.sizes) <= _MOST_CHOICES and not space.shape else 1
        )
        if has_grid_actions(env):
            choices = range(len(GRID_ACTIONS) - 1, len(GRID_ACTIONS))  # the last does nothing
        actions = [scaler(torch.full((1, scaler.spec.size), each)) for each in choices]
    batches = (each.repeat_interleave(env.num_envs, 0).to(env.device) for each in actions)
    try:
        estimates = [
            Estimate.of(fitness(record_episodes(None, env, seed, fitness.fields, action=each)))
            for each in batches
        ]
    except ProgramError:
        return None
    return max(estimates, key=lambda each: each.mean)
