"""The state and the dimensions of Curling, in all its versions."""

import math

import numpy as np

from ...arenas import CURLING

X, Y, SHOULDER, ELBOW, SHOULDER_SPEED, ELBOW_SPEED, VX, VY, ELBOW_X, ELBOW_Y, TIP_X, TIP_Y = range(12)
SPIN = 12  # only Curling-v1 has it
GOALS = np.array(CURLING.goals)
SECONDS, DAMPING, BOUNCE = 1 / 60, 1.1, 0.9
BALL, LINK = 0.15, 0.05  # radii
INNER_WALL = 1.45
BASE_Y, UPPER_ARM, FOREARM = -1.5, 0.95, 0.9
SHOULDER_LIMIT, ELBOW_LIMIT = 0.4 * math.pi, 0.9 * math.pi
SQUEEZE = 0.01  # an arm that would press the ball this far into a wall stalls
