"""The checks that every reader makes before it trusts a file."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from ..errors import ScoutError, StorageError
from ..host_memory import host_room
from .record import chunks


@contextlib.contextmanager
def reading(name: object, kind: str) -> Iterator[None]:
    """Turns a library's failure on a bad file into an error that names the file."""
    try:
        yield
    except (ScoutError, ImportError):
        raise
    except PermissionError as error:
        raise StorageError(f"Cannot read {name}: Permission denied.") from error
    except Exception as error:  # a damaged file can fail in almost any way
        reason = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
        raise StorageError(
            f"{name} is cut off or damaged, and cannot be read as {kind}: {reason}."
        ) from error


def require_room(name: object, size: int) -> int:
    """Raise unless `size` bytes are free. Returns how many are."""
    free, where = host_room()
    if size > free:
        raise StorageError(
            f"Reading {name} needs {size / 2**30:,.1f} GiB of memory, but {max(free, 0) / 2**30:,.1f} GiB "
            f"are free {where}. Use a part of it."
        )
    return free


def first_row(values: np.ndarray, is_bad: Callable[[np.ndarray], np.ndarray]) -> int | None:
    """The first row in which `is_bad` holds for any value."""
    for part in chunks(values):
        if (bad := is_bad(values[part])).any():
            return part.start + int(np.argmax(bad.reshape(len(bad), -1).any(1)))
    return None


def not_finite(values: np.ndarray) -> np.ndarray:
    return ~np.isfinite(values)


def is_numeric(values: np.ndarray) -> bool:
    return values.dtype.kind in "biuf"


def is_fractional(values: np.ndarray) -> np.ndarray:
    return values != np.round(values)


def needs_float64(values: np.ndarray, *, is_part: bool = False) -> bool:
    """Whether float32 would leave fewer than 1,000 levels in the range of some column, as of a timestamp.

    Where `values` is only a part of the rows, a column that is constant here may vary elsewhere.
    """
    if np.can_cast(values.dtype, np.float32):
        return False
    opening = values[:32]
    for rows in (opening, values):  # most data shows in its first rows that it varies enough
        low, high = (extreme.reduce(rows).astype(np.float64) for extreme in (np.fmin, np.fmax))
        with np.errstate(over="ignore", invalid="ignore"):
            size, span = np.maximum(-low, high), high - low
            is_narrow = span < 1000 * np.spacing(size.astype(np.float32))
            is_rounded = (low != low.astype(np.float32)) | (high != high.astype(np.float32))
        is_narrow &= (span > 1e-13 * size) | (is_part & is_rounded) | (rows is opening)
        if not is_narrow.any():
            return False
    return True
