"""Whole episodes, recorded for analysis."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..actions import ActionScaler, ActionSpec
from ..env import Env, Seed, Step
from ..policy import Policy
from ..policy.policy import PolicyState
from ..seeding import branch, make_generator
from ..transition import Transition
from ..tree import tree_map

STEPS_WITHOUT_TIME_LIMIT = 10_000


@dataclass(frozen=True)
class Episodes:
    """One episode in each column of `steps`, shape (time, episodes). Its last step is repeated to fill it."""

    steps: Transition
    running: Tensor
    """Which steps belong to the episodes."""

    @property
    def lengths(self) -> Tensor:
        return self.running.sum(0)

    def total(self, values: Tensor) -> Tensor:
        """Each episode's sum of `values`, which have the shape of `running`."""
        return torch.where(self.running, values, 0).sum(0)


def random_actions(scaler: ActionScaler, env: Env, generator: torch.Generator) -> Tensor:
    """Uniform among the legal actions of each environment."""
    mask = env.current_action_mask()
    if mask is None:
        actions: Tensor = scaler(scaler.uniform(env.num_envs, generator))
    else:
        parts = mask.float().split(scaler.spec.sizes, 1)
        actions = scaler(torch.cat([torch.multinomial(each, 1, generator=generator) for each in parts], 1))
    return actions


def step_limit(env: Env) -> int:
    """Where to cut an episode. Around a life wrapper, a time limit holds only for each life."""
    limit = env.max_episode_steps or STEPS_WITHOUT_TIME_LIMIT
    return max(limit, STEPS_WITHOUT_TIME_LIMIT) if env.has_true_steps else limit


def after_lost_lives(state: PolicyState, step: Step) -> PolicyState:
    """A policy starts afresh with each life, as in training, although the task's episode goes on."""
    if step.beneath_wrappers is None:
        return state
    goes_on = ~(step.terminated | step.truncated)
    return PolicyState(
        *tree_map(lambda part: _where(goes_on.to(part.device), part, torch.zeros_like(part)), state)
    )


@torch.no_grad()
def record_episodes(
    policy: Policy | None,
    env: Env,
    seed: Seed,
    fields: Sequence[str],
    *,
    keep_obs: bool = False,
    sample: bool = False,
    action: Tensor | None = None,
    watch: Callable[[int, Tensor], None] = lambda time, running: None,
) -> Episodes:
    """One episode in each environment, which must be on the policy's device. Without a policy, at random.

    `sample` overrides a greedy policy's habit, if it can sample at all. Rewards and episodes are the
    task's own, beneath reward and life wrappers. `action` is taken at every step instead of random ones.
    `watch` is called before each step, with its number and which episodes still run.
    """
    with policy.wrapper_statistics.lent_to(env) if policy else contextlib.nullcontext():
        return _record(policy, env, seed, fields, keep_obs, sample, action, watch)


def _record(
    policy: Policy | None,
    env: Env,
    seed: Seed,
    fields: Sequence[str],
    keep_obs: bool,
    sample: bool,
    constant: Tensor | None,
    watch: Callable[[int, Tensor], None],
) -> Episodes:
    generator = make_generator(branch(seed, "actions"), env.device)
    scaler = ActionScaler(ActionSpec.of(env.action_space)).to(env.device)
    obs, state = env.reset(seed), policy.initial_state(env.num_envs) if policy else None
    steps: list[Transition] = []
    running = [torch.ones(env.num_envs, dtype=torch.bool, device=env.device)]
    while running[-1].any() and len(steps) < step_limit(env):
        watch(len(steps), running[-1])
        if policy is None or state is None:
            action = random_actions(scaler, env, generator) if constant is None else constant
        else:
            mask = env.current_action_mask()
            greedy = False if sample and not policy.spec.greedy_only else None
            action, state = policy.act_batch(
                obs, state, deterministic=greedy, action_mask=mask, generator=generator
            )
        current = env.current_fields()
        seen, before = tree_map(
            torch.clone, (obs if keep_obs else None, {name: current[name] for name in fields})
        )
        result = env.step(action)
        step = Transition(
            obs=seen,
            action=action,
            reward=result.true.reward.float(),
            next_obs=result.final_obs if keep_obs else None,
            terminated=result.terminated,
            truncated=result.truncated,
            fields=before,
            next_fields={name: result.fields[name] for name in fields},
        )
        steps.append(step.map(functools.partial(_where, running[-1]), steps[-1] if steps else step))
        running.append(running[-1] & ~result.true.ended)
        obs, state = result.obs, state and after_lost_lives(state, result)
    return Episodes(steps[0].map(lambda *each: torch.stack(each), *steps[1:]), torch.stack(running[:-1]))


def _where(rows: Tensor, new: Tensor, old: Tensor) -> Tensor:
    return torch.where(rows.view(-1, *[1] * (new.ndim - 1)), new, old)
