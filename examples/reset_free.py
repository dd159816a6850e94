"""A maze, and a few shaky demonstrations of it in both directions, for `algo=reset_free` to practise from.

python examples/reset_free.py    # needs the robotics extra; writes forward.npz and backward.npz
"""

import gymnasium as gym
import gymnasium_robotics
import numpy as np

ROUTE = np.array([(-1, 1), (1, 1), (1, -1), (-1, -1)])  # the corners of the U, from the start to the goal


def maze(max_episode_steps=60, **options):
    """The U-shaped maze, from one end to the other. The observation is the ball's position and velocity."""
    gym.register_envs(gymnasium_robotics)
    cells = [[1, 1, 1, 1, 1], [1, "r", 0, 0, 1], [1, 1, 1, 0, 1], [1, "g", 0, 0, 1], [1, 1, 1, 1, 1]]
    env = gym.make("PointMaze_UMaze-v3", maze_map=cells, max_episode_steps=max_episode_steps, **options)
    env.unwrapped.point_env.frame_skip = 5  # 20 actions a second, as a real robot might take
    return gym.wrappers.TransformObservation(
        env, lambda obs: obs["observation"], env.observation_space["observation"]
    )


def drive(env, obs, corners, shake, rng):
    """Steer past each corner with noisy actions. Returns the steps."""
    steps = []
    for corner in corners:
        while np.linalg.norm(corner - obs[:2]) > 0.2:
            action = np.clip(0.3 * (3 * (corner - obs[:2]) - obs[2:]) + rng.normal(0, shake, 2), -1, 1)
            next_obs = env.step(action)[0]
            steps.append((obs, action, next_obs))
            obs = next_obs
    return steps


def demonstrations(count=3, shake=1.0, seed=0):
    """For each direction, the arrays of a dataset."""
    env, rng, episodes = maze(max_episode_steps=-1), np.random.default_rng(seed), ([], [])
    for index in range(count):
        there = drive(env, env.reset(seed=seed * count + index)[0], ROUTE[1:], shake, rng)
        episodes[0].append(there)
        episodes[1].append(drive(env, there[-1][2], ROUTE[-2::-1], shake, rng))
    return [as_arrays(each) for each in episodes]


def as_arrays(episodes):
    obs, action, next_obs = map(np.array, zip(*(step for each in episodes for step in each), strict=True))
    is_last = np.concatenate([np.arange(len(each)) == len(each) - 1 for each in episodes])
    ends = {"terminated": np.zeros_like(is_last), "truncated": is_last}
    return {"observations": obs, "actions": action, "next_observations": next_obs, **ends}


if __name__ == "__main__":
    for name, arrays in zip(("forward", "backward"), demonstrations(), strict=True):
        np.savez(f"{name}.npz", **arrays)
