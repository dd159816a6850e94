"""Other tools' episode markers as our flags: RLDS's `is_first` and `is_last`, and SB3's `episode_starts`."""

import numpy as np

from ..errors import ConfigError
from .guards import first_row
from .names import MARKERS
from .raw_steps import RawSteps


def resolve_markers(raw: RawSteps) -> None:
    """Replace the markers among `raw.steps` by flags, by `raw.ends` and by rows that hold no step."""
    markers = {name: _as_flags(raw, name, raw.steps.pop(name)) for name in MARKERS if name in raw.steps}
    going, done = markers.get("not_done"), raw.steps.get("done")
    # The mere opposite of `done` does not tell the two kinds of ending apart.
    if going is not None and (done is None or ((done != 0) == going).any()):
        raw.steps.setdefault("terminated", ~going)
    if "first" in markers and markers["first"][1:].any():
        raw.mark_ends(np.roll(markers["first"], -1), shows_resets=True)
    if "last" in markers and markers["last"].any():
        raw.mark_ends(markers["last"], shows_resets=True)
        if "terminated" in raw.steps:  # RLDS calls every other ending a truncation
            raw.steps.setdefault("truncated", np.zeros_like(markers["last"]))
        if not raw.next_obs and len(next(iter(raw.obs.values()))) == len(markers["last"]):
            _final_rows(raw, markers["last"])


def _as_flags(raw: RawSteps, name: str, values: np.ndarray) -> np.ndarray:
    if (row := first_row(values, lambda each: (each != 0) & (each != 1))) is not None:
        raise ConfigError(
            f"{raw.origin.line(row)}: {raw.origin.label((name,))} is {values[row]:g}, and must be true or "
            f"false. If it marks no episodes, ignore it with columns.{name}=null."
        )
    return np.asarray(values != 0)


def _final_rows(raw: RawSteps, last: np.ndarray) -> None:
    """In RLDS, the last row holds the final observation, and its action and reward are padding.

    Many logs borrow the names for rows that are all steps, so the values decide.
    """
    reward = raw.steps.get("reward")
    if reward is not None and np.nan_to_num(reward[last]).any():
        if np.nan_to_num(raw.steps["action"][last]).any():
            raw.notes.append(
                f"The rows with {raw.origin.label(('last',))} have actions and rewards, so they count as "
                "steps, and not as the final observations that they are in RLDS."
            )
            return
        if not np.nan_to_num(reward[np.roll(last, 1)]).any():
            # As in Dreamer's episodes, each reward stands beside the observation that it came with.
            raw.steps["reward"] = np.roll(reward, -1)
            raw.notes.append(
                "No first row has a reward but last rows do, so each is taken for the step before."
            )
        else:
            raw.notes.append(
                f"As in RLDS, the rewards in rows with {raw.origin.label(('last',))} are ignored."
            )
    raw.blank = last if raw.blank is None else raw.blank | last
