"""Suggesting a name, only where the one that was written looks like a slip of it."""

import difflib
from collections.abc import Collection, Iterable

_CLOSE = 0.8  # below this, short names match by chance, as `tile` does `le`


def did_you_mean(name: str, known: Iterable[str], real: Collection[str] = ()) -> str:
    """A sentence with a leading space, or nothing. A name in `real` exists in Python, so it is no slip."""
    if name in real:
        return ""
    written, by_lower_case = name.lower(), {each.lower(): each for each in known}
    close = difflib.get_close_matches(written, by_lower_case, n=1, cutoff=_CLOSE)
    close = close or [each for each in by_lower_case if _has_two_swapped(written, each)]
    return f" Did you mean {by_lower_case[close[0]]}?" if close else ""


def _has_two_swapped(written: str, name: str) -> bool:
    return len(written) == len(name) and any(
        written == name[:at] + name[at + 1] + name[at] + name[at + 2 :] for at in range(len(name) - 1)
    )
