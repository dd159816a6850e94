"""Whether `init_from` keeps what a policy could do when its task changes, and beats a fresh start."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from ...algos import ALGORITHMS, Agent, evaluate
from ...core.actions import ActionScaler, ActionSpec
from ...core.policy import Policy
from ...core.rollout.recording import random_actions
from ...core.seeding import make_generator
from ...envs import make
from ...rewards import Program

_CHECKS = 10


def compare_starts(
    env: str,
    steps: float,
    *,
    old_steps: float,
    old: Mapping[str, Any] | None = None,
    new: Mapping[str, Any] | None = None,
    algo: str = "ppo",
    settings: Mapping[str, Any] | None = None,
    seeds: Sequence[int] = (0,),
    episodes: int = 20,
) -> Iterator[dict[str, Any]]:
    """Train on a task, and then on a changed one: from that agent, from its policy alone, and from scratch.

    `old` and `new` are each task's arguments of the agent, with the text of a program as `reward`. Every
    return is on the new task, over the same episodes. A warm start is checked ten times along the way.
    """
    env_kwargs = (new or {}).get("env_kwargs")

    def build(task: Mapping[str, Any] | None, seed: int, **options: Any) -> Agent:
        options |= task or {}
        if "reward" in options:
            options["reward"] = Program(source=options["reward"])
        learner: Any = ALGORITHMS[algo]
        return learner(env, learner.Config(**settings or {}), seed=seed, device="cpu", **options)

    def score(policy: Policy) -> float:
        return evaluate(policy, env, episodes, env_kwargs=env_kwargs, backend="auto").mean

    def curve(agent: Agent) -> list[float]:
        returns = [score(agent.policy)]
        every = int(steps) // _CHECKS
        agent.learn(
            steps, log_every=every, progress=False, callback=lambda _: returns.append(score(agent.policy))
        )
        return returns

    random = _random_return(env, env_kwargs, episodes)
    for seed in seeds:
        with build(old, seed) as earlier, build(new, seed) as fresh:
            earlier.learn(old_steps, progress=False)
            fresh.learn(steps, progress=False)
            before = score(earlier.policy)
            row: dict[str, Any] = {
                "seed": seed,
                "random": random,
                "old": before,
                "fresh": score(fresh.policy),
            }
            for name, source in {"from_run": earlier, "from_policy": earlier.policy}.items():
                with build(new, seed, init_from=source) as agent:
                    returns = curve(agent)
                row[name] = [round(each, 1) for each in returns]
                row[f"{name}_lowest_share"] = (min(returns) - random) / (before - random)
        yield row


def _random_return(env: str, env_kwargs: Mapping[str, Any] | None, episodes: int) -> float:
    with make(env, episodes, env_kwargs=env_kwargs) as batch:
        to_env, generator = ActionScaler(ActionSpec.of(batch.action_space)), make_generator(0)
        totals, running = torch.zeros(episodes), torch.ones(episodes, dtype=torch.bool)
        batch.reset()
        while running.any():
            step = batch.step(random_actions(to_env, batch, generator))
            totals += running * step.reward
            running &= ~step.true.ended
    return totals.mean().item()
