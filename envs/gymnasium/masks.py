"""Action masks in the forms that environments give them, and the one flat form that learners get."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
from gymnasium import spaces

from ...core.errors import TrainingError

KEY = "action_mask"
"""In `info`, or in a Dict observation."""
METHOD = "action_masks"

MaskSource: TypeAlias = Literal["info", "observation", "method"]
SOURCE_NAMES = {"info": f"info[{KEY!r}]", "observation": f"observation[{KEY!r}]", "method": f"{METHOD}()"}


def choice_counts(space: spaces.Space[Any]) -> tuple[int, ...]:
    """How many choices each part of an action has; empty where actions cannot be masked."""
    if isinstance(space, spaces.Discrete):
        return (int(space.n),)
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(space.nvec.ravel().tolist())
    return (2,) * spaces.flatdim(space) if isinstance(space, spaces.MultiBinary) else ()


def find_source(
    action_space: spaces.Space[Any], observation_space: spaces.Space[Any], info: Any, has_method: bool
) -> MaskSource | None:
    """Where the masks come from, judging by the `info` of a reset."""
    if not choice_counts(action_space):
        return None
    if KEY in info:
        return "info"
    if isinstance(observation_space, spaces.Dict) and KEY in observation_space.spaces:
        return "observation"
    return "method" if has_method else None


class MaskFormat:
    """The masks of one action space: a 0 or 1 for each choice, one part of the action after another."""

    def __init__(self, space: spaces.Space[Any], source: MaskSource) -> None:
        self._space, self._source, self._name = space, source, SOURCE_NAMES[source]
        self._counts = choice_counts(space)
        self._starts = np.cumsum((0, *self._counts[:-1]))
        self.size = sum(self._counts)
        self._shape = (self.size,)

    def read(self, observation: Any, info: Mapping[str, Any], method: Any, ended: bool = False) -> Any:
        """The flat mask of one environment."""
        if self._source == "method":
            return self.flatten(method(), ended)
        return self.flatten((info if self._source == "info" else observation).get(KEY), ended)

    def flatten(self, mask: Any, ended: bool = False) -> Any:
        """Nobody acts in the last state of an episode, so it may go without a mask."""
        if type(mask) is np.ndarray and mask.shape == self._shape and mask.dtype.kind != "O":
            return mask
        if mask is None:
            if ended:
                return np.ones(self.size)
            raise TrainingError(f"{self._name} is missing. Give a mask at every reset and every step.")
        try:
            parts = _arrays(mask)
        except (TypeError, ValueError):
            raise TrainingError(f"{self._name} must be an array of 0 and 1, got {mask!r}.") from None
        sizes = tuple(len(part) for part in parts)
        if sizes not in (self._shape, self._counts):
            each = (
                "two for each bit" if isinstance(self._space, spaces.MultiBinary) else "one for each choice"
            )
            raise TrainingError(
                f"{self._name} has {' + '.join(map(str, sizes))} entries, but the actions of {self._space} "
                f"need {' + '.join(map(str, self._counts))}: {each}."
            )
        return np.concatenate(parts)

    def first_fault(self, masks: np.ndarray) -> tuple[int, str] | None:
        """The first row of a batch of flat masks that cannot be acted on, and what is wrong with it."""
        legal = masks != 0
        if (odd := masks != legal).any():
            row = int(odd.any(axis=1).argmax())
            return row, f"{self._name} must hold 1 for legal and 0 for illegal, got {masks[row]}."
        if not (open_parts := np.logical_or.reduceat(legal, self._starts, axis=1)).all():
            row, part = np.argwhere(~open_parts)[0].tolist()
            where = f" for part {part} of the action" if len(self._counts) > 1 else ""
            return row, (
                f"{self._name} leaves no legal action{where}, but the episode goes on. "
                "End the episode there, or allow an action that does nothing."
            )
        return None

    def sample(self, mask: np.ndarray, rng: np.random.Generator) -> Any:
        """A random legal action."""
        scores = np.split(rng.random(self.size) + (np.asarray(mask) != 0), self._starts[1:])
        choices = np.reshape([part.argmax() for part in scores], self._space.shape or ())
        return (choices + getattr(self._space, "start", 0)).astype(self._space.dtype)


def _arrays(mask: Any) -> list[np.ndarray]:
    """Gymnasium masks a MultiDiscrete action with a tuple of arrays, nested as deep as its shape."""
    is_sequence = isinstance(mask, tuple | list) or getattr(mask, "dtype", None) == np.dtype(object)
    if is_sequence and len(mask) and (isinstance(mask[0], tuple | list) or np.ndim(mask[0])):
        return [array for part in mask for array in _arrays(part)]
    return [np.asarray(mask, np.float32).ravel()]
