"""Fetch, Shadow Hand and Kitchen start, although their package is older than our MuJoCo."""

import pytest
import torch

from scoutrl.envs import make

pytest.importorskip("gymnasium_robotics")


def play(env):
    env.reset()
    return env.step(torch.zeros(env.num_envs, *env.action_space.shape))


@pytest.mark.parametrize("env_id", ["FetchPush-v4", "HandReach-v3", "FrankaKitchen-v1"])
def test_the_robots_start(env_id, monkeypatch):
    monkeypatch.setattr("scoutrl.envs.gymnasium.probe.PROBE_STEPS", 2)
    with make(env_id) as env:
        assert play(env).obs["observation"].isfinite().all()


def test_a_worker_starts_fetch_from_a_function_that_imports_it():
    def reach():
        import gymnasium
        import gymnasium_robotics  # noqa: F401

        return gymnasium.make("FetchReach-v4")

    with make(reach, workers=1) as env:
        step = play(env)
        assert env.goal_conditioned and step.reward.item() == -1


def test_mujoco_itself_is_left_as_it_was():
    import mujoco

    make("FetchReach-v4").close()
    assert mujoco.mjtJoint.mjJNT_HINGE.name == "mjJNT_HINGE"
