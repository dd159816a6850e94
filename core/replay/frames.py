"""Keeping each image of a frame stack once, and stacking them again for a sample."""

import dataclasses

import torch
from torch import Tensor

from ..policy.frames import FrameStack
from ..transition import Transition
from ..tree import Tree, tree_get, tree_replaced
from .ring import ENDED, FLAG_BITS, Ring


def newest_frames(steps: Transition, frames: FrameStack) -> Transition:
    """`steps`, with the last frame in place of each stack."""

    def newest(obs: Tree) -> Tree:
        for leaf in frames.images:
            obs = tree_replaced(obs, leaf.path, tree_get(obs, leaf.path).select(steps.reward.ndim, -1))
        return obs

    return dataclasses.replace(steps, obs=newest(steps.obs), next_obs=newest(steps.next_obs))


def read_stacks(ring: Ring, serials: Tensor, frames: FrameStack) -> Transition:
    """`ring.read`, with the stacks that the policy saw. A state's and its successor's share their memory."""
    steps, slots = ring.read(serials), serials % ring.slots
    earlier = serials[:, None] - ring.num_envs * torch.arange(1, frames.depth, device=serials.device)
    goes_on = (earlier >= 0) & (ring.links[earlier % ring.slots] & ENDED == 0)
    is_in_episode = goes_on.cumprod(1).flip(1).bool()
    rows = torch.column_stack([earlier.flip(1) % ring.slots, slots, ring.links[slots].long() >> FLAG_BITS])
    obs, next_obs = steps.obs, steps.next_obs
    for leaf in frames.images:
        film = (
            tree_get(ring.states["obs"], leaf.path).index_select(0, rows.flatten()).unflatten(0, rows.shape)
        )
        film[:, :-2] *= is_in_episode.view(*is_in_episode.shape, *[1] * len(leaf.shape))
        obs, next_obs = (
            tree_replaced(obs, leaf.path, film[:, :-1]),
            tree_replaced(next_obs, leaf.path, film[:, 1:]),
        )
    return dataclasses.replace(steps, obs=obs, next_obs=next_obs)
