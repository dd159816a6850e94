"""Whether an actor whose units are mostly dormant comes back."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from ...algos import DrM
from ..json_files import Row

_SILENCED, _BIAS = 0.8, -10.0


def recovery(
    env: str,
    steps: float,
    settings: Mapping[str, Any],
    *,
    use_dormancy: bool,
    is_dormant: bool,
    seeds: Sequence[int],
) -> Iterator[Row]:
    """A dormant start gives four in five of the actor's hidden units a bias that keeps them silent."""
    for seed in seeds:
        rows: list[dict[str, float]] = []
        with DrM(env, DrM.Config(use_dormancy=use_dormancy, **settings), num_envs=4, seed=seed) as agent:
            torso = agent.policy.torso
            with torch.no_grad():
                for layer in (torso.input, *torso.layers) if is_dormant else ():
                    layer.bias[: round(_SILENCED * len(layer.bias))] = _BIAS
            summary = agent.learn(steps, eval_episodes=100, progress=False, callback=rows.append)
        shares = [row["dormant_share"] for row in rows if "dormant_share" in row]
        yield {
            "seed": seed,
            "return": summary["eval_return"],
            "first dormant share": shares[0],
            "last dormant share": shares[-1],
        }
