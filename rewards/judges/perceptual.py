"""Values of pictures from a frozen encoder's features of a few demonstrations."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ...core.tree import tree_map

_FEATURES_OF_A_STAGE, _SEPARATION, _LEAST_DEVIATION = 32, 5.0, 0.05
_NEAR_MISSES = 60
_RIDGE = 0.1


def cut_into_stages(features: Tensor, stages: int, shortest: int) -> Tensor:
    """The stage of each frame, such that the squared distance to the stages' means is least."""
    products, count = (features.double() @ features.double().T).numpy(), len(features)

    def spread(start: int, end: int) -> float:
        block = products[start:end, start:end]
        return float(block.trace() - block.sum() / (end - start))

    best: dict[int, tuple[float, tuple[int, ...]]] = {0: (0.0, ())}  # for each end: the cost, and the lengths
    for stage in range(1, stages + 1):
        best = {
            end: min(
                (cost + spread(start, end), (*lengths, end - start))
                for start, (cost, lengths) in best.items()
                if end - start >= shortest
            )
            for end in range(stage * shortest, count + 1)
        }
    return torch.from_numpy(np.repeat(np.arange(stages), best[count][1]))


def fit_stages(features: Tensor, stages: Tensor, count: int = _FEATURES_OF_A_STAGE) -> dict[str, Tensor]:
    """For each stage after the first, the `count` features that best set it apart, and their spread in it.

    `features` are standardised, and `stages` holds 0 for frames that are no part of a demonstration.
    """
    found = [_marks(features[stages == stage], features[stages != stage], count) for stage in _later(stages)]
    return tree_map(lambda *each: torch.stack(each), *found)


def refit_stages(
    shown: Tensor, stages: Tensor, played: Tensor, fitted: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Choose each stage's features again, against the agent's frames that come closest to it.

    Demonstrations hold no near misses, so the first features may follow the arm and ignore the object.
    """
    closest = _distances(played, fitted).topk(min(_NEAR_MISSES, len(played)), 0, largest=False).indices
    found = [
        _marks(
            shown[stages == stage], torch.cat([shown[stages != stage], played[rows]]), _FEATURES_OF_A_STAGE
        )
        for stage, rows in zip(_later(stages), closest.T, strict=True)
    ]
    return tree_map(lambda *each: torch.stack(each), *found)


def _later(stages: Tensor) -> range:
    return range(1, int(stages.max()) + 1)


def _marks(inside: Tensor, outside: Tensor, count: int) -> dict[str, Tensor]:
    (inner, centre), (outer, others) = (torch.std_mean(each, 0, correction=0) for each in (inside, outside))
    index = (_SEPARATION * (centre - others).abs() - inner - outer).topk(min(count, len(centre))).indices
    return {"index": index, "centre": centre[index], "deviation": inner[index] + _LEAST_DEVIATION}


def _distances(features: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
    return ((features[:, fitted["index"]] - fitted["centre"]) / fitted["deviation"]).square().mean(2)


def stage_values(features: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
    """Each stage pays up to twice as much as the one before it, and the last up to 1.

    The tails are long. With Gaussian ones, the way from one stage to the next pays less than staying does.
    """
    distance = _distances(features, fitted)
    return (1 + distance / 2).reciprocal() @ 2.0 ** torch.arange(1 - distance.shape[1], 1)


def fit_linear(features: Tensor, targets: Sequence[float] | Tensor) -> dict[str, Tensor]:
    """Ridge regression, solved among the frames, of which there are far fewer than features."""
    wanted, products = torch.as_tensor(targets).float(), features @ features.T / features.shape[1]
    coefficients = torch.linalg.solve(products + _RIDGE * torch.eye(len(features)), wanted - wanted.mean())
    return {"weight": coefficients @ features / features.shape[1], "bias": wanted.mean()}


def linear_values(features: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
    return features @ fitted["weight"] + fitted["bias"]
