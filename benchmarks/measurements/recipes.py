"""Exploring with a population and then learning from its archive, beside learning from scratch."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ...algos import IQL, PPO, SAC, SERENE, PolicySearch, evaluate
from ...algos.collect import collect
from ...core.policy import Policy
from ..json_files import Row


def explore_then_learn(
    env: str, evaluations: float, online_steps: float, success_above: float, seeds: Sequence[int]
) -> Iterator[Row]:
    """A return above `success_above` is a success. PPO and SAC get as many steps as all three stages."""

    def scores(name: str, policy: Policy) -> Row:
        returns = np.array(evaluate(policy, env, backend="auto").returns)
        return {
            f"{name} success": float((returns > success_above).mean()),
            f"{name} return": float(returns.mean()),
        }

    for seed in seeds:
        with PolicySearch(SERENE, env, seed=seed) as search, tempfile.TemporaryDirectory() as folder:
            steps = search.learn(evaluations, progress=False)["steps"]
            dataset = collect(search.archive, env, Path(folder, "archive"), seed=seed)
        row = {"seed": seed, **scores("elite", search.policy)}
        with IQL(dataset, env=env, seed=seed) as agent:
            agent.learn(progress=False)
            row |= scores("offline", agent.policy)
            steps += len(dataset) + agent.learn(online_steps=online_steps, progress=False)["online_steps"]
            row |= scores("fine-tuned", agent.policy) | {"steps": steps}
        for control in (PPO, SAC):
            with control(env, seed=seed) as learner:
                learner.learn(steps, progress=False)
            row |= scores(control.name, learner.policy)
        yield row
