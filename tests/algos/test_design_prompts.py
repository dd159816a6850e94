"""What the model is told, and how its candidates are judged."""

import json

import gymnasium as gym
import mujoco
import pytest
from design_support import Scripted, Slider, program
from judge_support import QUICK, SeenSlider, position

from scoutrl.algos import DesignSettings, design_reward
from scoutrl.core import ConfigError
from scoutrl.envs import make
from scoutrl.envs.documentation import documentation
from scoutrl.envs.mujoco import MujocoTask
from scoutrl.rewards.design.candidates import Estimate, still_in_the_race

LEFT = program("{'left': -s.speed}")


def design(folder, model, env=Slider, **settings):
    settings = {
        "fitness": "-s.x",
        "fitness_reduce": "final",
        "rounds": 1,
        "candidates": 1,
        "episodes": 8,
    } | settings
    options = {
        "config": QUICK,
        "steps": 1280,
        "num_envs": 8,
        "video": False,
        "progress": False,
        "device": "cpu",
    }
    return design_reward(env, "go left", model, DesignSettings(**settings), run_dir=folder, **options)


def test_the_first_request_tells_the_length_of_an_episode_and_the_measure(tmp_path):
    design(tmp_path, model := Scripted(LEFT))
    request = model.asked[0][-1]["content"]
    assert "episodes last 10 steps" in request and "-s.x" in request and "Doing nothing gets" in request


@pytest.mark.parametrize(
    ("env", "seconds", "action", "ending"),
    [
        ("Hopper-v5", 0.008, "thigh_joint", "is_healthy"),
        ("CartPole-v1", 0.02, "Push cart to the left", "12°"),
        ("MiniGrid-DoorKey-5x5-v0", None, "2: step forward", "goal"),
    ],
)
def test_a_task_documents_its_timing_actions_and_ending(env, seconds, action, ending):
    with make(env) as task:
        known = documentation(task)
    assert known.step_seconds == pytest.approx(seconds) and action in known.actions and ending in known.ending


def test_a_task_with_only_a_picture_is_refused_before_any_request(tmp_path):
    class Dark(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 255, (40, 40, 3), "uint8"), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return self.observation_space.low, {}

        def step(self, action):
            return self.observation_space.low, 0.0, True, False, {}

    with pytest.raises(ConfigError, match="No field tells a program anything"):
        design(tmp_path, Scripted(), Dark, fitness="")


def test_a_vision_model_sees_frames_of_a_bad_episode(tmp_path):
    design(tmp_path, model := Scripted(program("s.speed"), LEFT), SeenSlider, rounds=2, frames=3)
    first, middle, last = map(position, model.asked[1][-1]["images"])
    assert first < middle < last


def test_no_candidate_is_dropped_on_a_difference_within_the_noise():
    results = [(Estimate(10, 1), "best"), (Estimate(9, 1), "close"), (Estimate(2, 1), "far")]
    assert still_in_the_race(results, 1) == ["best", "close"]


def test_a_reward_for_standing_still_is_no_better_than_doing_nothing(tmp_path):
    design(tmp_path, Scripted(program("-abs(s.speed)")), fitness="-abs(s.speed)", fitness_reduce="mean")
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["random_fitness"] < summary["fitness"] <= summary["idle_fitness"] == 0
    report = (tmp_path / "report.html").read_text()
    assert (
        "better than random actions" in report
        and "worse than doing nothing" in report
        and "data:image/png" in report
    )


def test_subgoals_must_be_conditions_and_are_paid_in_order(tmp_path):
    stages = "```python\ndef stages(s, action, prev):\n    return {{'near': s.x < -0.2, 'far': {}}}\n```"
    model = Scripted(stages.format("-s.x"), stages.format("s.x < -0.5"))
    found = design(tmp_path, model, method="subgoals")
    assert "Write a condition" in model.asked[1][-1]["content"]
    assert found.policy.spec.machine and "s.x < -0.5" in found.source


def test_a_users_robot_is_described_by_its_docstring():
    class Balance(MujocoTask):
        """The pole starts hanging down."""

        def load_model(self):
            body = '<body><joint name="pole"/><geom size="0.1"/></body>'
            xml = f'<mujoco><worldbody>{body}</worldbody><actuator><motor joint="pole"/></actuator></mujoco>'
            return mujoco.MjModel.from_xml_string(xml)

        def reward(self, s):
            return s.time

    known = documentation(make(Balance))
    assert (known.about, known.actions) == ("The pole starts hanging down.", "0: the torque on pole")
