"""From the same state and actions, the native classic control tasks do what Gymnasium's do."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from native_support import CLASSIC_IDS, native, start_from, states_of

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")


def balance(obs):
    return int(obs @ [0.1, 0.5, 10, 2] > 0)


def pump(obs):
    return 2 * int(obs[1] >= 0)


def pump_too_hard(obs):
    return np.array([1.5 if obs[-1] >= 0 else -1.5], np.float32)


def spin(obs):
    return 2 * pump_too_hard(obs)


@pytest.mark.parametrize(
    ("env_id", "env_kwargs", "policy", "ending"),
    [
        ("CartPole-v1", {}, balance, "truncated"),
        ("CartPole-v0", {}, balance, "truncated"),
        ("CartPole-v1", {}, None, "terminated"),
        ("CartPole-v1", {"sutton_barto_reward": True}, None, "terminated"),
        ("CartPole-v1", {"max_episode_steps": 600}, balance, "truncated"),
        ("Pendulum-v1", {}, None, "truncated"),
        ("Pendulum-v1", {"g": 3}, spin, "truncated"),
        ("MountainCar-v0", {}, pump, "terminated"),
        ("MountainCar-v0", {"goal_velocity": 0.08}, pump, "truncated"),
        ("MountainCar-v0", {"max_episode_steps": 30}, None, "truncated"),
        ("MountainCarContinuous-v0", {}, pump_too_hard, "terminated"),
        ("MountainCarContinuous-v0", {"goal_velocity": 0.08}, None, "truncated"),
    ],
)
def test_each_step_matches_gymnasium(env_id, env_kwargs, policy, ending):
    env, reference = native(env_id, **env_kwargs), gym.make(env_id, **env_kwargs)
    assert (env.observation_space, env.action_space) == (reference.observation_space, reference.action_space)
    assert env.max_episode_steps == reference.spec.max_episode_steps
    assert env.render_fps == reference.metadata["render_fps"]
    reference.action_space.seed(0)
    for seed in range(2):
        obs, _ = reference.reset(seed=seed)
        assert np.array_equal(start_from(env, [reference.unwrapped.state])[0], obs)
        terminated = truncated = False
        while not (terminated or truncated):
            # These systems amplify rounding, so both take each step from the same state.
            reference.unwrapped.state = states_of(env)[0, : len(reference.unwrapped.state)]
            action = policy(obs) if policy else reference.action_space.sample()
            obs, reward, terminated, truncated, _ = reference.step(action)
            result = env.step(torch.as_tensor(action)[None])
            assert result.final_obs[0].tolist() == pytest.approx(obs, abs=1e-6)
            assert result.reward.item() == pytest.approx(reward, rel=1e-6, abs=1e-7)
            assert (result.terminated.item(), result.truncated.item()) == (terminated, truncated)
        assert getattr(result, ending).item()


@pytest.mark.parametrize(
    ("env_id", "low", "high"),
    [
        ("CartPole-v1", [-0.05] * 4, [0.05] * 4),
        ("Pendulum-v1", [-np.pi, -1], [np.pi, 1]),
        ("MountainCar-v0", [-0.6], [-0.4]),
        ("MountainCarContinuous-v0", [-0.6], [-0.4]),
    ],
)
def test_starts_are_uniform_and_independent(env_id, low, high):
    env = native(env_id, 4000)
    env.reset()
    states = states_of(env)
    unit = (states[:, : len(low)] - low) / np.subtract(high, low)
    assert abs(np.sort(unit, axis=0) - np.linspace(0, 1, 4000)[:, None]).max() < 0.035
    assert abs(12 * np.cov(unit.T) - np.eye(len(low))).max() < 0.07
    assert not states[:, len(low) :].any()


def test_minus_one_removes_the_time_limit():
    env = native("Pendulum-v1", max_episode_steps=-1)
    env.reset()
    assert env.max_episode_steps is None
    assert not any(env.step(torch.zeros(1)).truncated.item() for _ in range(300))


@pytest.mark.parametrize(
    ("env_id", "state", "expected"),
    [
        (
            "CartPole-v1",
            [1, 2, 0.1, 3],
            {"cart_position": 1, "cart_velocity": 2, "pole_angle": 0.1, "pole_angular_velocity": 3},
        ),
        ("Pendulum-v1", [-2 * np.pi - 1, 2, 0.5], {"angle": -1, "angular_velocity": 2, "torque": 0.5}),
        ("MountainCar-v0", [-np.pi / 6, 0.01], {"position": -np.pi / 6, "velocity": 0.01, "height": 0.1}),
    ],
)
def test_fields(env_id, state, expected):
    env = native(env_id)
    start_from(env, [state])
    values = {name: value.item() for name, value in env.current_fields().items()}
    assert values == pytest.approx(expected | {"step_count": 0})


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "MountainCarContinuous-v0"])
def test_a_nan_action_is_not_hidden(env_id):
    env = native(env_id)
    env.reset()
    result = env.step(torch.tensor([[np.nan]]))
    assert result.reward.isnan().all() and result.obs.isnan().all()


@pytest.mark.parametrize("env_id", CLASSIC_IDS)
def test_pictures_are_gymnasiums(env_id):
    env, reference = native(env_id, 2), gym.make(env_id, render_mode="rgb_array")
    reference.reset(seed=0)
    start_from(env, [np.zeros_like(reference.unwrapped.state), reference.unwrapped.state])
    assert np.array_equal(env.render(1), reference.render())
    assert not np.array_equal(env.render(0), reference.render())
    action = np.ones(env.action_space.shape, env.action_space.dtype)[()]
    reference.step(action)
    env.step(torch.tensor(np.array([action, action])))
    assert np.array_equal(env.render(1), reference.render())
