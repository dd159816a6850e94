"""Example factors for HalfCheetah, whose signs and scales LaRe learns: run forwards"""

import numpy as np


def factors(s, action):
    return {
        "speed": s.x_velocity,
        "effort": np.sum(action**2),
        "height": s.torso_height,
        "tilt": np.cos(s.torso_angle),
        "bounce": abs(s.z_velocity),
    }
