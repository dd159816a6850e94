"""How much of what a fault in a policy costs is won back by a residual."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from ...algos import PPO, Residual, evaluate
from ...core.policy import Policy
from ..json_files import Row


def recovery(
    env: str,
    steps: float,
    *,
    base_steps: float,
    offset: float,
    settings: Mapping[str, Any] | None = None,
    seeds: Sequence[int] = (0,),
    episodes: int = 20,
) -> Iterator[Row]:
    """Train PPO, add `offset` times half their range to its actions, and correct that as a controller."""

    def score(policy: Policy) -> float:
        return evaluate(policy, env, episodes).mean

    for seed in seeds:
        with PPO(env, seed=seed, device="cpu") as teacher:
            teacher.learn(base_steps, progress=False)
        space = teacher.env.action_space
        assert isinstance(space, gym.spaces.Box)

        def weakened(obs: Any, policy: Policy = teacher.policy, span: Any = space.high - space.low) -> Any:
            return np.asarray(policy.act(obs)) + offset * span / 2

        with Residual(
            env, Residual.Config(**settings or {}), base=weakened, seed=seed, device="cpu"
        ) as agent:
            before = score(agent.policy)
            agent.learn(steps, progress=False)
        intact, after = score(teacher.policy), score(agent.policy)
        returns = {"intact": intact, "weakened": before, "corrected": after}
        yield {"seed": seed, **returns, "share recovered": (after - before) / (intact - before)}
