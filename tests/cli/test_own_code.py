"""Runs of a user's own environment, algorithm or encoder keep apart from other runs."""

import functools
import json
import sys

import gymnasium as gym
import pytest
import torch
from toy_envs import Constant

from scoutrl.algos import PPO, SAC
from scoutrl.cli.main import main
from scoutrl.core import ConfigError, TrainingError
from scoutrl.rewards import Reward

TINY = ["num_envs=2", "algo.rollout_steps=4", "steps=8", "eval_episodes=0", "plot=false", "device=cpu"]
MODULE = """
import gymnasium as gym
import torch
from toy_envs import Constant
from scoutrl.algos import PPO, Agent

def paid(pay=1):
    scaled = gym.wrappers.TransformReward(Constant(), lambda reward: pay * reward)
    return gym.wrappers.RecordEpisodeStatistics(scaled)  # so that the scaled reward is the task's own

gym.register("Paid-v0", paid)

class Changed(PPO): ...

class Unfinished(Agent): ...

class Scaled(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, obs):
        return self.scale * obs
"""


def forget_module():
    sys.modules.pop("my_parts", None)
    gym.registry.pop("Paid-v0", None)


@pytest.fixture(autouse=True)
def with_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_parts.py").write_text(MODULE)
    yield
    forget_module()


@pytest.mark.parametrize("named", [[], ["env=my_parts:Paid-v0"]])
def test_eval_finds_the_module_and_keeps_the_runs_arguments(named, capsys):
    main(["train", *TINY, "env=my_parts:Paid-v0", "env_kwargs.pay=7", "run_dir=run"])
    forget_module()
    main(["eval", "run=run", "episodes=1", *named])
    assert "return 35.0" in capsys.readouterr().out


def test_a_subclass_has_runs_of_its_own(tmp_path):
    main(["train", *TINY, "env=CartPole-v1", "algo._target_=my_parts.Changed"])
    (summary,) = tmp_path.glob("runs/CartPole-v1-changed-*/summary.json")
    assert json.loads(summary.read_text())["algo"] == "changed"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("algo._target_=my_parts.Unfinished", "must define build and iterate"),
        ("reward._target_=my_parts", "not a class"),
        ("-m run_dir=my_parts.py", "is a file"),
        ("algo=sac algo.batch_size=1e12", "Lower algo.batch_size"),
    ],
)
def test_mistakes_are_named(override, message):
    with pytest.raises(SystemExit, match=message):
        main(["train", "env=Pendulum-v1", *override.split()])


def test_other_arguments_of_an_encoder_or_a_partial_are_refused():
    command = ["train", *TINY, "env=CartPole-v1", "encoder._target_=my_parts.Scaled", "run_dir=run"]
    main([*command, "encoder.scale=100"])
    with pytest.raises(SystemExit, match="scale was 100, not -1"):
        main([*command, "encoder.scale=-1"])
    config = PPO.Config(rollout_steps=4)
    PPO(functools.partial(Constant, terminate=True), config, run_dir="bound").learn(1, eval_episodes=0)
    with pytest.raises(ConfigError, match="terminate was True, not False"):
        PPO(functools.partial(Constant, terminate=False), config, run_dir="bound")


def test_a_subclass_of_sac_has_its_own_losses_used():
    class Counting(SAC):
        calls = 0

        def critic_losses(self, *arguments):
            self.calls += 1
            return super().critic_losses(*arguments)

    agent = Counting("Pendulum-v1", SAC.Config(warmup_steps=40))
    agent.learn(50, progress=False)
    assert agent.calls == 10


def test_sac_blames_a_reward_that_is_not_finite_rather_than_the_environment():
    class Broken(Reward):
        def score(self, steps):
            return torch.full_like(steps.reward, torch.nan)

    with pytest.raises(TrainingError, match="A reward returned a value that is not finite"):
        SAC("Pendulum-v1", SAC.Config(warmup_steps=5), reward=Broken()).learn(50, progress=False)
