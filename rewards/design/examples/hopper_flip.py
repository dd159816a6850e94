"""An example program for Hopper, with terminate_when_unhealthy=false: do a back flip"""

STANDING_HEIGHT = 1.25


def new_record(memory, name, value):
    """How far `value` beats the episode's best so far."""
    gain = max(value - memory.get(name, 0.0), 0.0)
    memory[name] = memory.get(name, 0.0) + gain
    return gain


def reward(s, prev, memory):
    # Only a turn within one flight counts, so rolling and hopping earn nothing.
    if s.foot_touches_ground or s.body_touches_ground:
        memory["turned"] = 0.0
    else:
        memory["turned"] = memory.get("turned", 0.0) + prev.torso_angle - s.torso_angle
    return {
        "jump": 6.0 * new_record(memory, "jump", s.torso_height - STANDING_HEIGHT),
        "turn": new_record(memory, "turn", memory["turned"]),
    }
