"""Suggesting a name, only where the one that was written looks like a slip of it."""

from collections.abc import Collection, Iterable

from ...core import errors

_CLOSE = 0.8  # below this, short names match by chance, as `tile` does `le`


def did_you_mean(name: str, known: Iterable[str], real: Collection[str] = ()) -> str:
    """A sentence with a leading space, or nothing. A name in `real` exists in Python, so it is no slip."""
    if name in real:
        return ""
    known = list(known)
    swapped = [each for each in known if _has_two_swapped(name.lower(), each.lower())]
    return errors.did_you_mean(name, known, _CLOSE) or errors.did_you_mean(name, swapped[:1], 0)


def _has_two_swapped(written: str, name: str) -> bool:
    return len(written) == len(name) and any(
        written == name[:at] + name[at + 1] + name[at] + name[at + 2 :] for at in range(len(name) - 1)
    )
