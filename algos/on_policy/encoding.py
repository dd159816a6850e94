"""`Preprocessor.prepare` as stages of a compiled rollout on the CPU."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...core.kernels.program import Bound, Stage
from ...core.nn.features import Preprocessor
from ...core.spaces import Leaf, tensor_dtype
from ...core.tree import Tree, tree_get

_NUMBA_TYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")


def can_encode(preprocessor: Preprocessor, obs: Tree) -> bool:
    """The kernels read `obs` where it lies, and a user's `Env` may give it any type and strides."""

    def lies_as(leaf: Leaf, dtypes: Sequence[str]) -> bool:
        values = tree_get(obs, leaf.path)
        return values.is_contiguous() and values.dtype in map(tensor_dtype, dtypes)

    dense = [*preprocessor.vectors, *preprocessor.binaries, *preprocessor.small]
    return (
        type(preprocessor) is Preprocessor
        and not preprocessor.encoders
        and all(leaf.dtype in _NUMBA_TYPES and lies_as(leaf, _NUMBA_TYPES) for leaf in dense)
        and all(lies_as(leaf, ("uint8", "int64")) and not any(leaf.starts) for leaf in preprocessor.large)
    )


class Encoding:
    """`stages` fill rows of `dense` from those of `obs`, whose `codes` need no work."""

    def __init__(self, preprocessor: Preprocessor, obs: Tree, rows: int) -> None:
        def flat(leaf: Leaf) -> Tensor:
            values: Tensor = tree_get(obs, leaf.path)
            return values.view(rows, leaf.size)

        self._preprocessor = preprocessor
        self.dense = torch.zeros(rows, preprocessor.dense_size)
        self.codes = next(map(flat, preprocessor.large), None)
        unchanged = torch.tensor([[0], [1], [-torch.inf], [torch.inf]], dtype=torch.float64)
        self._statistics = unchanged.repeat(1, preprocessor.dense_size)
        self.stages: list[Bound] = []
        column, dense = 0, self.dense.numpy()
        for leaf in (*preprocessor.vectors, *preprocessor.binaries):
            self.stages.append(_SCALE.bind(flat(leaf).numpy(), dense, column, self._statistics.numpy()))
            column += leaf.size
        for leaf, one_hot in zip(preprocessor.small, preprocessor.one_hots, strict=True):
            pairs = torch.stack([one_hot.get_buffer("element"), one_hot.get_buffer("value")])
            self.stages.append(_COMPARE.bind(flat(leaf).numpy(), dense, column, pairs.numpy()))
            column += sum(leaf.sizes)

    def refresh(self) -> None:
        """Take over the normaliser's present statistics."""
        if (normalizer := self._preprocessor.normalizer) is not None:
            shift = normalizer.shift_for(self._preprocessor.precision)
            statistics = shift, normalizer.scale, normalizer.floor, normalizer.ceiling
            self._statistics[:, : len(shift)] = torch.stack(statistics)


def _scale(
    start: int, stop: int, values: np.ndarray, dense: np.ndarray, first: int, statistics: np.ndarray
) -> None:
    for row in range(start, stop):
        for column in range(values.shape[1]):
            own = np.uint64(first + column)  # an unsigned index needs no test for counting from the end
            scaled = (values[row, column] - statistics[0, own]) * statistics[1, own]
            scaled = statistics[2, own] if scaled < statistics[2, own] else scaled
            dense[row, own] = statistics[3, own] if scaled > statistics[3, own] else scaled


def _compare(
    start: int, stop: int, values: np.ndarray, dense: np.ndarray, first: int, pairs: np.ndarray
) -> None:
    for row in range(start, stop):
        for column in range(pairs.shape[1]):
            dense[row, first + column] = values[row, pairs[0, column]] == pairs[1, column]


_SCALE, _COMPARE = Stage(_scale), Stage(_compare)
