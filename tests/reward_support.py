"""Driving a reward by hand, as a learner would."""

import dataclasses

import torch
from gymnasium import spaces

from scoutrl.core.tree import tree_map
from scoutrl.rewards import RewardContext, Transition


def bound(
    reward, observations=None, actions=None, num_envs=2, fields=None, gamma=0.5, limit=10, seed=0, **more
):
    context = RewardContext(
        observation_space=spaces.Discrete(9) if observations is None else observations,
        action_space=spaces.Discrete(2) if actions is None else actions,
        fields=fields or {},
        num_envs=num_envs,
        max_episode_steps=limit,
        gamma=gamma,
        device=torch.device("cpu"),
        seed=seed,
        **more,
    )
    reward.bind(context)
    return reward


def rollout(after, before=None, action=None, ended=None, **more):
    """From successors of shape (time, envs, ...)."""
    after = torch.as_tensor(after)
    never = torch.zeros(after.shape[:2], dtype=torch.bool)
    parts = {
        "obs": after if before is None else torch.as_tensor(before),
        "action": never.long() if action is None else torch.as_tensor(action),
        "reward": never.float(),
        "next_obs": after,
        "terminated": never,
        "truncated": never if ended is None else torch.as_tensor(ended).bool(),
    }
    return Transition(**parts | more)


def feed(reward, steps, learn=True):
    """The weighted reward, shape (time, envs), after which it learns."""
    with torch.no_grad():
        notes = [reward.observe(steps.map(lambda values, t=t: values[t])) for t in range(len(steps.reward))]
        steps = dataclasses.replace(steps, note=tree_map(lambda *each: torch.stack(each), *notes))
        reward.absorb(steps)
        total = sum(reward.terms(steps.flatten()).values()).view(steps.reward.shape)
    if learn:
        reward.update(steps)
    return total
