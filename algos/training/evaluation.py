"""Measuring a policy by the environment's own reward."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...core.env import Env, Seed, Step
from ...core.errors import TrainingError
from ...core.policy import Policy
from ...core.rollout.recording import after_lost_lives, step_limit
from ...core.seeding import GlobalGenerators, branch, make_generator
from ...core.settings import PositiveInt, Whole, checked
from ...core.tree import tree_map
from ...envs.borrowing import batch_for_playing
from ...envs.sources import Source
from ...rewards.additions import as_trained

logger = logging.getLogger("scoutrl")
_EPISODES_AT_ONCE = 10


@dataclass(frozen=True, repr=False)
class Evaluation:
    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    deterministic: bool
    success_rate: float | None
    """The share of episodes in which the `success` field was ever set; None without that field."""
    episodes_cut: int = 0
    """How many episodes had not ended at the step limit. Their returns so far are among `returns`."""
    on_train_env: "Evaluation | None" = None
    """For a run that is evaluated on another task: the same on the task of its training."""

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        return float(np.std(self.returns))

    def __float__(self) -> float:
        return self.mean

    def __repr__(self) -> str:
        digits = 3 if abs(self.mean) < 10 else 1
        actions = "greedy" if self.deterministic else "sampled"
        success = "" if self.success_rate is None else f", {self.success_rate:.0%} success"
        cut = f", {self.episodes_cut} cut at the step limit" if self.episodes_cut else ""
        figures = f"{self.mean:.{digits}f} ± {self.std:.{digits}f}"
        own = f"; {self.on_train_env.mean:.{digits}f} on the task of training" if self.on_train_env else ""
        return f"return {figures} over {len(self.returns)} episodes, {actions} actions{success}{cut}{own}"


def evaluate(
    policy: Policy,
    env: "Env | Source",
    episodes: int = 100,
    *,
    seed: int = 0,
    deterministic: bool | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Any = None,
    backend: str | None = None,
    max_steps: int | None = None,
) -> Evaluation:
    """Run whole episodes on seeds that no training run uses.

    Args:
        env: Anything that `make` takes. An environment from `make` is left untouched, and a new one built,
            unless no other can be open beside it.
        deterministic: Greedy or sampled actions; by default, what the policy prefers.
        backend: By default the plain Gymnasium environment, which is the reference; "auto" is faster.
        max_steps: Where to cut an episode; by default the time limit, or 10,000 if there is none.
    """
    episodes, stream = checked("episodes", episodes, PositiveInt), evaluation_seed(seed)
    greedy = policy.deterministic if deterministic is None else checked("deterministic", deterministic, bool)
    rounds: list[torch.Tensor] = []
    count = min(episodes, _EPISODES_AT_ONCE)
    with (
        GlobalGenerators(branch(stream, "global")).active(),
        batch_for_playing(
            env, count, env_kwargs=env_kwargs, wrappers=wrappers, backend=backend_to_play(policy, backend)
        ) as batch,
    ):
        # Each environment plays one episode a round, so that short episodes are not counted more often.
        for index in range(-(-episodes // batch.num_envs)):
            totals = torch.zeros(4, batch.num_envs, dtype=torch.float64, device=batch.device)
            for step, running in play(policy, batch, branch(stream, str(index)), greedy, max_steps):
                reward, ended, length = step.true
                totals[0] += torch.where(running, reward, 0)
                totals[1] += running * length
                totals[2] += running & ended
                if "success" in batch.fields:
                    totals[3] += running & (step.fields["success"] > 0)
            rounds.append(totals.cpu())
        returns, lengths, endings, successes = torch.cat(rounds, 1)[:, :episodes]
        if not returns.isfinite().all():
            raise TrainingError(f"{batch.name} returned a non-finite reward during evaluation.")
        success_rate = (successes > 0).double().mean().item() if "success" in batch.fields else None
    cut = int((endings == 0).sum())
    if cut and max_steps is None:
        logger.warning(
            f"An episode of {batch.name} had not ended after {lengths.max():,.0f} steps, and was cut there."
        )
    return Evaluation(tuple(returns.tolist()), tuple(lengths.long().tolist()), greedy, success_rate, cut)


def backend_to_play(policy: Policy | None, backend: str | None) -> str | None:
    """A reward machine reads fields, which the reference environment may lack."""
    return backend or ("auto" if policy and policy.spec.machine else None)


def evaluation_seed(seed: int) -> Seed:
    return branch(checked("seed", seed, Whole), "evaluation")


def play(
    policy: Policy, env: Env, seed: Seed, deterministic: bool | None, max_steps: int | None = None
) -> Iterator[tuple[Step, torch.Tensor]]:
    """One episode in each environment. Yields each step, and which rows of it belong to that episode."""
    env = as_trained(policy, env)
    policy.check_spaces(env.observation_space, env.action_space, env.name)
    limit = step_limit(env) if max_steps is None else checked("max_steps", max_steps, PositiveInt)
    generator = make_generator(branch(seed, "actions"), policy.device)
    with policy.wrapper_statistics.lent_to(env):
        obs, state = env.reset(seed), policy.initial_state(env.num_envs)
        running = torch.ones(env.num_envs, dtype=torch.bool, device=env.device)
        for _ in range(limit):
            obs, mask = tree_map(lambda values: values.to(policy.device), (obs, env.current_action_mask()))
            action, state = policy.act_batch(
                obs, state, deterministic=deterministic, action_mask=mask, generator=generator
            )
            step = env.step(action.to(env.device))
            yield step, running
            obs, running, state = step.obs, running & ~step.true.ended, after_lost_lives(state, step)
            if not running.any():
                return
