"""Values of pictures from a frozen encoder's features of a few demonstrations."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

# The paper keeps 32. So few tend to follow the arm, and then pay for a motion that misses the object.
_FEATURES_OF_A_STAGE = 1024
_SEPARATION, _LEAST_DEVIATION = 5.0, 0.05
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


def fit_stages(features: Tensor, stages: Tensor) -> dict[str, Tensor]:
    """For each stage after the first, the features that best set it apart, and their spread within it.

    `features` are standardised, and `stages` holds 0 for frames that are no part of a demonstration.
    """
    found = []
    for stage in range(1, int(stages.max()) + 1):
        (inner, centre), (outer, others) = (
            torch.std_mean(features[rows], 0, correction=0) for rows in (stages == stage, stages != stage)
        )
        index = (
            (_SEPARATION * (centre - others).abs() - inner - outer)
            .topk(min(_FEATURES_OF_A_STAGE, len(centre)))
            .indices
        )
        found.append((index, centre[index], inner[index] + _LEAST_DEVIATION))
    return dict(
        zip(("index", "centre", "deviation"), map(torch.stack, zip(*found, strict=True)), strict=True)
    )


def stage_values(features: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
    """Each stage pays up to twice as much as the one before it, and the last up to 1.

    The tails are long. With Gaussian ones, the way from one stage to the next pays less than staying does.
    """
    distance = ((features[:, fitted["index"]] - fitted["centre"]) / fitted["deviation"]).square().mean(2)
    return (1 + distance / 2).reciprocal() @ 2.0 ** torch.arange(1 - distance.shape[1], 1)


def fit_linear(features: Tensor, targets: Sequence[float] | Tensor) -> dict[str, Tensor]:
    """Ridge regression, solved among the frames, of which there are far fewer than features."""
    wanted, products = torch.as_tensor(targets).float(), features @ features.T / features.shape[1]
    coefficients = torch.linalg.solve(products + _RIDGE * torch.eye(len(features)), wanted - wanted.mean())
    return {"weight": coefficients @ features / features.shape[1], "bias": wanted.mean()}


def linear_values(features: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
    return features @ fitted["weight"] + fitted["bias"]
