"""An example program for Meta-World's doors, drawers and levers: push the handle to its goal"""

import numpy as np


def closeness(a, b, scale):
    return 1.0 - np.tanh(np.linalg.norm(a - b) / scale)


def reward(s):
    return {
        "reach": closeness(s.hand_position, s.object_position, 0.2),
        "push": 3.0 * closeness(s.object_position, s.goal_position, 0.25),
        "success": s.success,
    }
