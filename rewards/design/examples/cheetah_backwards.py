"""An example program for HalfCheetah: run backwards"""

import numpy as np


def reward(s, action):
    return {
        "speed": -s.x_velocity,
        "level": -2.0 * max(abs(s.torso_angle) - 0.6, 0.0),
        "effort": -0.1 * np.sum(action**2),
    }
