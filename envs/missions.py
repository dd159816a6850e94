"""Which tasks of the `minigrid` package need their mission, and how many words it can have.

Every backend asks here, so that their spaces agree. A name is matched by its start, which the class of a
task and its ids have in common.
"""

import re

LONGEST_BABYAI_MISSION = 72
"""Four clauses such as "put the red key in front of you next to the blue ball in front of you", joined."""

# The others have a single mission, or name the colour of the only object that can be meant.
_MINIGRID = {"Fetch": 6, "GoToDoor": 5, "GoToObject": 5, "PutNear": 8, "LockedRoom": 17}

_BABYAI = {
    **dict.fromkeys(("BlockedUnlockPickup", "FindObj", "GoToRed", "KeyCorridor", "KeyInBox"), 0),
    **dict.fromkeys(("OneRoom", "OpenRedDoor", "UnlockLocal", "UnlockToUnlock"), 0),
    **dict.fromkeys(("BossLevel", "MiniBossLevel", "SynthSeq"), LONGEST_BABYAI_MISSION),
    "GoToSeq": 24,
    "MoveTwoAcross": 19,
    "SynthLoc": 17,
    "": 10,
}


def mission_length(task: str, *, babyai: bool) -> int:
    """0 where the mission tells nothing. `task` is a class name, or an id without its first part."""
    lengths = _BABYAI if babyai else _MINIGRID
    return next((length for start, length in lengths.items() if task.startswith(start)), 0)


def count_words(text: object) -> int:
    """As `encode_words` counts them."""
    return len(re.findall(r"\w+", str(text)))
