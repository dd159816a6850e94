"""An example program for Ant, with terminate_when_unhealthy=false: lie down"""


def reward(s):
    # While the ant is upright, its legs hold it too high, so it has to roll over first.
    return {
        "roll_over": (1.0 - s.torso_upright) / 2,
        "low": 1.0 if s.torso_height < 0.3 else 0.0,
    }
