"""Exploring with a population and then learning from its archive, beside learning from scratch."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...algos import IQL, PPO, SAC, SERENE, PolicySearch, evaluate
from ...algos.collect import collect
from ...core.policy import Policy
from ..json_files import Row

_TASK, _OPTIONS = "MountainCarContinuous-v0", dict[str, Any](env_kwargs={"max_episode_steps": 200})


def explore_then_learn(
    evaluations: float, online_steps: float, seeds: Sequence[int], sac_seeds: Sequence[int]
) -> Iterator[Row]:
    """Only reaching the goal gives a positive return. PPO and SAC get as many steps as all three stages."""
    for seed in seeds:
        with (
            PolicySearch(SERENE, _TASK, seed=seed, **_OPTIONS) as search,
            tempfile.TemporaryDirectory() as folder,
        ):
            steps = search.learn(evaluations, progress=False)["steps"]
            dataset = collect(search.archive, _TASK, Path(folder, "archive"), seed=seed, **_OPTIONS)
        row = {"seed": seed, **_scores("elite", search.policy)}
        with IQL(dataset, IQL.Config(expectile=0.9, beta=10), env=_TASK, seed=seed, **_OPTIONS) as agent:
            agent.learn(progress=False)
            row |= _scores("offline", agent.policy)
            steps += len(dataset) + agent.learn(online_steps=online_steps, progress=False)["online_steps"]
            row |= _scores("fine-tuned", agent.policy) | {"steps": steps}
        for control in (PPO, SAC) if seed in sac_seeds else (PPO,):
            with control(_TASK, seed=seed, **_OPTIONS) as learner:
                learner.learn(steps, progress=False)
            row |= _scores(control.name, learner.policy)
        yield row


def _scores(name: str, policy: Policy) -> Row:
    returns = np.array(evaluate(policy, _TASK, **_OPTIONS).returns)
    return {f"{name} success": float((returns > 0).mean()), f"{name} return": float(returns.mean())}
