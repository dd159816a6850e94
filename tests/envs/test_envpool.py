import ctypes.util
import subprocess
import sys

import numpy as np
import pytest
import torch

from scoutrl.core.errors import ConfigError
from scoutrl.envs import list_environments, make, make_reference, registry
from scoutrl.envs.batches import small_seeds
from scoutrl.envs.envpool import library

pytestmark = pytest.mark.skipif(not registry.installed("envpool"), reason="needs the envpool extra")


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize(
    ("env_id", "limit", "endings"),
    [("CartPole-v1", 15, {"terminated", "truncated"}), ("MetaWorld/Reach-v3", 7, {"truncated"})],
)
def test_transitions_are_envpools_own_without_its_reset_steps(env_id, limit, endings):
    env = make(env_id, 2, seed=1, backend="envpool", env_kwargs={"max_episode_steps": limit})
    env.action_space.seed(0)
    actions = np.array([[env.action_space.sample() for _ in range(2)] for _ in range(8 * limit)])
    ours = [[env.reset().clone()]]
    for batch in actions:
        step = env.step(torch.from_numpy(batch))
        ours.append(
            [x.clone() for x in (step.obs, step.final_obs, step.reward, step.terminated, step.truncated)]
        )

    seen = set()
    for row, seed in enumerate(small_seeds(1, 2)):
        visible = {"partially_observable": False} if "MetaWorld" in env_id else {}
        raw = library.load().make_gymnasium(env_id, seed=[seed], max_episode_steps=limit, **visible)
        assert np.array_equal(ours[0][0][row], raw.reset()[0][0])
        for batch, (following, *transition) in zip(actions, ours[1:], strict=True):
            *expected, _ = raw.step(batch[row, None])
            for value, raw_value in zip(transition, expected, strict=True):
                assert np.array_equal(value[row], raw_value[0])
            observation, _, terminated, truncated = expected
            if terminated[0] or truncated[0]:
                seen.add("terminated" if terminated[0] else "truncated")
                observation, *_, info = raw.step(batch[row, None])
                assert info["elapsed_step"][0] == 0 and not np.array_equal(observation, expected[0])
            assert np.array_equal(following[row], observation[0])
    assert seen == endings


def test_meta_world_fields_lead_the_hand_to_a_visible_goal():
    env = make("MetaWorld/Reach-v3", 2, env_kwargs={"max_episode_steps": 80})
    assert env.backend == "envpool" and env.max_episode_steps == 80
    env.reset()
    for _ in range(80):
        fields = env.current_fields()
        offset = fields["goal_position"] - fields["hand_position"]
        step = env.step(torch.cat([(10 * offset).clamp(-1, 1), torch.ones(2, 1)], dim=1))
    assert step.truncated.all() and not step.terminated.any()
    assert step.fields["success"].tolist() == [1, 1] and step.fields["gripper"].max() < 0.5
    assert env.current_fields()["success"].tolist() == [0, 0] and env.current_fields()["gripper"].min() > 0.9
    for name, field in env.fields.items():
        assert (step.fields[name].shape, step.fields[name].dtype) == ((2, *field.shape), torch.float32)


def test_meta_world_settings_change_the_fields():
    env = make_reference("MetaWorld/Reach-v3", env_kwargs={"partially_observable": True, "frame_stack": 2})
    env.reset()
    step = env.step(torch.ones(1, 4))
    assert env.backend == "envpool" and "goal_position" not in env.fields
    assert torch.equal(step.fields["hand_position"], step.obs[:, -1, :3].float())


def test_seeds_repeat_and_neighbouring_runs_share_no_stream():
    def starts(env, seed=None):
        return env.reset(seed)["velocity"][:, 0].tolist()

    env = make("CartpoleSwingup-v1", 4, seed=0)
    first = starts(env)
    assert len({*first, *starts(env), *starts(make("CartpoleSwingup-v1", 4, seed=1))}) == 12
    assert starts(env, 0) == first
    assert env.observation_space["velocity"].contains(np.array([-1.0, 1.0]))


def test_in_babyai_success_on_the_last_step_terminates():
    env = make("BabyAI-GoToLocalS5N2-v0", 256, backend="envpool", env_kwargs={"max_episode_steps": 2})
    env.reset()
    lasting = ~env.step(torch.full((256,), 2)).terminated
    before = env.current_fields()["agent_position"].clone()
    step = env.step(torch.zeros(256, dtype=torch.int64))  # turning on the spot
    solved = step.reward[lasting] > 0
    assert solved.any() and not solved.all()
    assert torch.equal(step.terminated[lasting], solved) and torch.equal(step.truncated[lasting], ~solved)
    assert torch.equal(step.fields["agent_position"], before)
    assert not torch.equal(env.current_fields()["agent_position"], before)
    assert env.render(3).shape[2] == 3


def test_threads_follow_torch(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr("scoutrl.core.kernels.threads.usable_cores", lambda: 4)
    assert make("CartpoleBalance-v1", 4)._pool.config["num_threads"] == 3


def test_auto_uses_envpool_only_for_ids_that_nothing_else_has():
    assert {"MetaWorld/DoorClose-v3", "CheetahRun-v1", "BabyAI-GoToObj-v0"} <= set(
        list_environments()["envpool"]
    )
    assert make("BabyAI-GoToObj-v0").backend == "gymnasium"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "MetaWorld/DoorClos-v3"}, "Did you mean MetaWorld/DoorClose-v3"),
        ({"env_kwargs": {"frame_skp": 2}}, "Did you mean frame_skip"),
        ({"env_kwargs": {"frame_skip": "two"}}, "must be of type int"),
        ({"env_kwargs": {"max_episode_steps": 0}}, "positive"),
        ({"backend": "gymnasium"}, "Gymnasium has no such id"),
        ({"env": "MiniGrid-MultiRoom-N6-v0", "backend": "envpool"}, "does not implement"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ConfigError, match=message):
        make(**{"env": "MetaWorld/DoorClose-v3", **arguments})


@pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="needs EGL")
def test_meta_world_renders_headless(tmp_path):
    """In a process of its own, because other tests may have imported envpool before EGL."""
    program = """
from scoutrl.envs import make
with make("MetaWorld/DoorClose-v3") as env:
    env.reset()
    frame = env.render()
assert frame.shape == (480, 480, 3) and frame.std() > 0
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
