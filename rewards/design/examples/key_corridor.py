"""An example program for MiniGrid's KeyCorridor: find the key, unlock the door and pick up the ball"""

BALL = 6


def once(memory, name, happened):
    """1 the first time in an episode, so that undoing and redoing something earns nothing."""
    is_new = happened and not memory.get(name, False)
    memory[name] = happened or memory.get(name, False)
    return 1.0 if is_new else 0.0


def reward(s, memory):
    most_open = memory.get("most_open", 0)
    memory["most_open"] = max(most_open, s.open_doors)
    unlocked = not s.door_is_locked
    return {
        "doors": 0.02 * (memory["most_open"] - most_open),
        "key": 0.15 * once(memory, "key", s.has_key == 1),
        "unlock": 0.2 * once(memory, "unlock", unlocked),
        "free_hands": 0.1 * once(memory, "free_hands", unlocked and not s.has_key),
        "ball": 1.0 if s.carried_object == BALL else 0.0,
    }
