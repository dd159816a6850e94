import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from native_support import native, native_task, start_from, states_of

from scoutrl.envs import make, make_reference
from scoutrl.envs.arenas import ARENAS, CURLING, HARD_MAZE
from scoutrl.envs.native.arenas import TASKS, rendering


def repeat(env, action, steps):
    actions = torch.tensor([action] * env.num_envs, dtype=torch.float32)
    for _ in range(steps):
        step = env.step(actions)
    return step


def curling_with_ball(x, y, vx=0.0, vy=0.0, task="Curling-v0", **env_kwargs):
    env = native(task, **env_kwargs)
    env.reset()
    state = states_of(env)
    state[0, [0, 1, 6, 7]] = x, y, vx, vy
    start_from(env, state)
    return env


def wall_distance(points):
    """To the nearest edge of any wall of the maze, worked out from the walls' corners."""
    corners = np.array([wall.corners() for wall in HARD_MAZE.walls])
    starts, edges = corners.reshape(-1, 2), (np.roll(corners, 1, axis=1) - corners).reshape(-1, 2)
    offsets = points[..., None, :] - starts
    along = ((offsets * edges).sum(-1) / np.square(edges).sum(-1)).clip(0, 1)
    return np.linalg.norm(offsets - along[..., None] * edges, axis=-1).min(-1)


def test_goal_rewards_by_hand():
    rewards = CURLING.goal_rewards(np.array([[0.8, 0.8], [0.8, -0.65], [0, 0]]))
    np.testing.assert_allclose(rewards, [[1, 0], [0, 0.25], [0, 0]])


def test_the_reward_comes_once_at_the_end():
    env = curling_with_ball(0.8, 0.9, max_steps=3)
    steps = [
        (step.reward.item(), step.terminated.item()) for step in (repeat(env, [0, 0], 1) for _ in range(3))
    ]
    assert steps == [(0, False), (0, False), (pytest.approx(0.75), True)]


def test_the_ball_slows_and_bounces_as_worked_out():
    kept = 1 / (1 + 1.1 / 60)
    rolled = repeat(curling_with_ball(-1, 1, vx=1), [0, 0], 400).fields["position"][0]
    assert rolled.tolist() == pytest.approx([-1 + (1 - kept**400) / 1.1, 1])
    bounced = repeat(curling_with_ball(1.29, 1, vx=2), [0, 0], 1).fields
    assert bounced["position"][0, 0] == pytest.approx(1.3)
    assert bounced["ball_velocity"][0, 0] == pytest.approx(-0.9 * 2 * kept)


def test_the_arm_strikes_the_ball_at_the_speed_of_the_point_that_meets_it():
    velocity = repeat(curling_with_ball(-0.21, 0), [1, 0], 1).fields["ball_velocity"][0]
    assert velocity[0] == pytest.approx(-1.9 * 1.5, rel=0.01)


@pytest.mark.parametrize(("speed", "rebound"), [(2.0, -0.9), (0.5, 0.0)])
def test_by_box2ds_rules_only_a_fast_ball_bounces_and_friction_slows_it_along_the_wall(speed, rebound):
    kept = 1 / (1 + 1.1 / 60)
    velocity = repeat(curling_with_ball(1.295, 1, speed, 0.3, "Curling-v1"), [0, 0], 1).fields[
        "ball_velocity"
    ]
    assert velocity[0].tolist() == pytest.approx([rebound * speed * kept, 0.2 * kept], abs=1e-6)


@pytest.mark.parametrize("task", ["Curling-v0", "Curling-v1"])
def test_the_ball_and_the_arm_stay_on_the_table_and_apart(task):
    env, generator = native(task, 64), torch.Generator().manual_seed(0)
    env.reset()
    for _ in range(8):
        actions = 3 * torch.randn(64, 2, generator=generator)
        for _ in range(60):
            fields = env.step(actions).fields
            assert fields["position"].abs().max() <= 1.3 + 1e-6 and fields["tip_position"].abs().max() <= 1.4
            assert (fields["position"] - fields["tip_position"]).norm(dim=1).min() > 0.15
    assert fields["position"].std(0).min() > 0.1


def test_the_robot_follows_its_arc():
    env = native("HardMaze-v0")
    env.reset()
    fields = repeat(env, [0.5, 1.0], 40).fields
    start, end = math.pi / 4, math.pi / 4 + 1  # 40 steps of 0.025 rad, on a circle of radius 30
    expected = [60 + 30 * (math.sin(end) - math.sin(start)), 450 - 30 * (math.cos(end) - math.cos(start))]
    assert fields["position"][0].tolist() == pytest.approx(expected)
    assert fields["heading"].item() == pytest.approx(end)


def test_the_range_finders_match_marching_along_each_ray():
    states = np.random.default_rng(0).uniform([20, 20, -4], [580, 580, 4], (120, 3))
    states = states[wall_distance(states[:, :2]) > 10]
    readings = start_from(native("HardMaze-v0", len(states)), states)[:, :3].numpy()
    angles = states[:, 2:] + [math.pi / 4, 0, -math.pi / 4]
    rays, travelled = np.stack([np.cos(angles), np.sin(angles)], -1), np.zeros_like(angles)
    for _ in range(300):
        room = wall_distance(states[:, None, :2] + travelled[..., None] * rays)
        travelled = np.minimum(travelled + (room - 1e-6).clip(0), 100)
    np.testing.assert_allclose(readings, travelled, atol=0.01)
    assert 0.3 < (readings < 100).mean() < 0.9


@pytest.mark.parametrize(("heading", "bumpers"), [(-0.5, [1, 0]), (0.5, [0, 1])])
def test_a_wall_stops_the_robot_and_presses_the_bumper_on_its_side(heading, bumpers):
    env = native("HardMaze-v0")
    start_from(env, [[150, 400, heading]])
    step = repeat(env, [1, 1], 20)
    assert 156.5 < step.fields["position"][0, 0] <= 157.5
    assert step.obs[0, 3:].tolist() == bumpers


def test_the_arm_matches_a_plain_simulation_until_a_move_is_refused():
    actions = np.random.default_rng(0).uniform(-1, 1, (40, 20)).astype(np.float32)
    actions[:5] *= 0.05
    env = native("RedundantArm-v0", len(actions))
    env.reset()
    angles, speeds = np.tile(np.linspace(math.pi / 5, math.pi / 20, 20), (40, 1)), np.zeros((40, 20))
    running, tips, refusals = np.ones(40, bool), None, 0
    for count in range(1, 101):
        for _ in range(2):
            move = speeds * 0.01 + actions * 0.01**2 / 2
            angles, speeds = angles + move, move / 0.01
        joints = (
            0.5 + 0.5j + np.c_[np.zeros(40), 0.05 * np.exp(1j * (math.pi / 2 + angles.cumsum(1))).cumsum(1)]
        )
        x, y = abs(joints.real - 0.5), abs(joints.imag - 0.5)
        blocked = (x > 0.5) | (y > 0.5) | (x <= 0.01) & (y >= 0.3) | (y <= 0.01) & (x >= 0.3)
        gaps = joints[:, :, None] - joints[:, None]
        refused = blocked.any(1) | ((abs(gaps.real) + abs(gaps.imag) < 0.0475).sum((1, 2)) > 21)
        tips = np.where(refused, tips, joints[:, -1]) if count > 1 else joints[:, -1]
        step = env.step(torch.from_numpy(actions))
        assert (step.terminated.numpy() == (refused | (count == 100)))[running].all()
        np.testing.assert_allclose(
            step.fields["position"][running], np.c_[tips.real, tips.imag][running], atol=1e-5
        )
        refusals, running = refusals + (refused & running).sum(), running & ~refused
    assert 10 < refusals < 40


@pytest.mark.parametrize("env_id", TASKS)
def test_a_picture_has_the_blue_thing_at_its_position(env_id):
    env, arena = native(env_id, 2), ARENAS[env_id]
    env.reset()
    position = repeat(env, [0.1] * env.action_space.shape[0], 20).fields["position"][0].numpy()
    pictures = native_task(env_id).render_batch(states_of(env), 200)
    assert pictures.shape == (2, 200, 200, 3) and env.render().dtype == np.uint8
    row, column = (np.argwhere((pictures[1] == rendering.BLUE).all(-1)).mean(0) + 0.5) / 200
    shares = (position - arena.extent[0]) / np.ptp(arena.extent)
    assert [column, row if arena.y_down else 1 - row] == pytest.approx(shares, abs=0.005)


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize("env_id", TASKS)
def test_gymnasium_builds_the_same_task(env_id):
    check_env(gym.make(env_id).unwrapped, skip_render_check=True)
    fast, plain = (
        make(env_id, env_kwargs={"max_steps": 7}),
        make_reference(env_id, env_kwargs={"max_steps": 7}),
    )
    assert (fast.backend, plain.backend, plain.max_episode_steps) == ("native", "gymnasium", 7)
    torch.testing.assert_close(fast.reset(), plain.reset())
    for _ in range(9):
        ours, theirs = (repeat(env, [0.3] * env.action_space.shape[0], 1) for env in (fast, plain))
        for name in ("obs", "final_obs", "terminated", "truncated"):
            assert torch.equal(getattr(ours, name), getattr(theirs, name))
        assert torch.equal(ours.fields["position"], theirs.fields["position"])


def test_the_ant_is_paid_at_the_time_limit_and_stopped_by_walls():
    from scoutrl.envs.mujoco.maze_ant import MazeAnt

    class Thrown(MazeAnt):
        def initial_state(self, qpos, qvel, noise):
            qpos[0, :2], qpos[1, :2], qvel[1, 0] = (35, -24), (8, -25), 10
            return qpos, qvel

    assert make("MazeAnt-v0").reset()[0, :2].tolist() == pytest.approx([-30 / 70, -30 / 70])
    env = make(Thrown, 2, env_kwargs={"max_episode_steps": 20})
    assert env.reset().shape == (2, 29)
    assert repeat(env, [0] * 8, 19).reward.tolist() == [0, 0]
    step = repeat(env, [0] * 8, 1)
    assert step.reward.tolist() == pytest.approx([2 / 3, 0], abs=0.02)
    assert 8 < step.fields["position"][1, 0] < 9.7
