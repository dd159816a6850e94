"""An example program for Hopper, with terminate_when_unhealthy=false: do a back flip"""

import math


def reward(s, prev, memory):
    if s.foot_touches_ground or s.body_touches_ground:
        memory["turned"] = 0.0
        return {"upright": 0.01 * min(s.torso_height, 1.2)}

    # Only the longest turn within one flight is paid, so rolling and hopping earn nothing.
    turned = memory.get("turned", 0.0) + prev.torso_angle - s.torso_angle
    record = memory.get("record", 0.0)
    memory["turned"] = turned
    memory["record"] = max(record, min(turned, 2.5 * math.pi))
    return {"turn": 3.0 * (memory["record"] - record), "upright": 0.02 * s.torso_height}
