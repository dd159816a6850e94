"""An example heuristic for CartPole, which rewards acting as a good controller would.

scoutrl train algo=barfi env=CartPole-v1 reward=program reward.path=examples/heuristics/cartpole_helpful.py
"""


def reward(prev, action):
    should_push_right = prev.pole_angle + 0.3 * prev.pole_angular_velocity > 0
    return 5.0 if action == should_push_right else -1.0
