"""Practice with few resets, in both directions or only forward. It runs in a clone, which has the maze."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from ...algos import ResetFree, evaluate
from ...core.datasets import Dataset
from ...envs.sources import import_module
from ..json_files import Row

_EXAMPLE = "examples.reset_free"


def practice(
    steps: float,
    *,
    reset_every: int,
    alternate: bool = True,
    updates: int | None = None,
    settings: Mapping[str, Any] | None = None,
    seeds: Sequence[int] = (0,),
    episodes: int = 50,
) -> Iterator[Row]:
    """Success and steps to the goal, by the maze's own test, after pre-training and after practice."""
    maze = f"{_EXAMPLE}:maze"
    for seed in seeds:
        shown = import_module(_EXAMPLE).demonstrations(seed=seed)
        forward, backward = (Dataset.from_arrays(**arrays) for arrays in shown)
        with ResetFree(
            forward,
            ResetFree.Config(alternate=alternate, **settings or {}),
            backward_dataset=backward if alternate else None,
            env=maze,
            env_kwargs={"max_episode_steps": reset_every},
            seed=seed,
            device="cpu",
        ) as agent:
            row: Row = {"seed": seed}
            for stage, online_steps in {"before": 0, "after": steps}.items():
                summary = agent.learn(updates, online_steps=online_steps, progress=False)
                result = evaluate(agent.policy, maze, episodes, env_kwargs={"continuing_task": False})
                row |= {f"success {stage}": result.success_rate, f"steps {stage}": fmean(result.lengths)}
        yield row | {key: value for key, value in summary.items() if key.startswith("practice/")}
