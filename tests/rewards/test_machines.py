import gymnasium as gym
import numpy as np
import pytest
import torch
from design_support import Slider

from scoutrl.algos import PPO, evaluate, load_policy
from scoutrl.algos.collect import collect
from scoutrl.core import ConfigError
from scoutrl.core.datasets import load_dataset
from scoutrl.envs import make
from scoutrl.rewards import Machine
from scoutrl.rewards.analysis import compare_rewards

QUICK = PPO.Config(rollout_steps=20, epochs=4, minibatch_size=160, lr=0.01, hidden=(16,), gamma=0.9)


class Buttons(gym.Env):
    """Nothing to see. Its own reward is for the order 0, 2, 1, 0."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(3)
    state_fields = {"pressed": "The last button"}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        self.presses = []
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.presses.append(int(action))
        return np.zeros(1, np.float32), float(self.presses == [0, 2, 1, 0]), len(self.presses) == 4, False, {}

    def state_field_values(self):
        return {"pressed": self.presses[-1] if self.presses else -1}


ORDER = [f"s.pressed == {button}" for button in (0, 2, 1, 0)]


def played(machine, presses):
    with make(Buttons, 1) as task:
        env = machine.wrap(task)
        env.reset(0)
        steps = (env.step(torch.tensor([each])) for each in presses)
        return [
            (step.fields["stage_reward"].item(), step.final_obs["stage"].item(), step.obs["stage"].item())
            for step in steps
        ]


def test_stages_are_paid_once_in_order_and_start_again_with_the_episode():
    machine = Machine(ORDER[:2], stage_reward=1)
    assert played(machine, [2, 0, 2, 2, 0]) == [(0, 0, 0), (1, 1, 1), (1, 2, 2), (0, 2, 0), (1, 1, 1)]


def test_the_first_edge_that_holds_is_taken_and_may_lead_back():
    edges = [
        ["a", "b", "s.pressed == 1", 2],
        ["a", "a", "s.pressed >= 1", -1],
        ["b", "a", "action == 0", 0.5],
    ]
    assert [paid for paid, *_ in played(Machine(edges=edges), [2, 1, 2, 0])] == [-1, 2, 0, 0.5]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "needs one of"),
        ({"stages": ["s.presed"]}, "pressed"),
        ({"edges": [["a", "b", "s.pressed"]]}, "from, to, condition, reward"),
        ({"edges": [["a", "b", "s.pressed", 1], ["c", "a", "s.pressed", 1]]}, "leads to 'c'"),
    ],
)
def test_a_faulty_machine_is_refused(arguments, cause):
    with pytest.raises(ConfigError, match=cause):
        played(Machine(**arguments), [])


def test_a_task_that_needs_the_state_is_solved_only_where_it_is_shown(tmp_path):
    for steps in (1600, 4800):
        with PPO(Buttons, QUICK, reward=Machine(ORDER), num_envs=8, run_dir=tmp_path / "run") as agent:
            agent.learn(steps, progress=False, eval_episodes=2)
    policy = load_policy(tmp_path / "run")
    assert evaluate(policy, Buttons, episodes=4).mean == 1
    assert (
        compare_rewards({"machine": Machine(ORDER), "task": None}, Buttons, policy=policy).returns["machine"][
            "machine"
        ]
        > 0.6
    )
    with PPO(Buttons, QUICK, reward=Machine(ORDER, show=False), num_envs=8) as blind:
        blind.learn(4800, progress=False, eval_episodes=0)
    assert evaluate(blind.policy, Buttons, episodes=4).mean == 0


def test_a_run_does_not_resume_with_another_machine(tmp_path):
    with PPO(Slider, QUICK, reward=Machine(["s.x > 0.2"]), num_envs=8, run_dir=tmp_path / "run") as agent:
        agent.learn(160, progress=False, eval_episodes=0)
    with pytest.raises(ConfigError, match=r"reward\.stages"):
        PPO(Slider, QUICK, reward=Machine(["s.x > 0.3"]), num_envs=8, run_dir=tmp_path / "run")


def test_a_policy_that_sees_a_machine_can_be_recorded(tmp_path):
    pytest.importorskip("minari")
    with PPO(Buttons, QUICK, reward=Machine(ORDER), num_envs=2) as agent:
        collect(agent.policy, Buttons, tmp_path / "data", episodes=2)
    assert load_dataset(tmp_path / "data").observation_space["stage"].n == 5
