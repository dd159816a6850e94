import random
import sys
import time

import gymnasium as gym
import numpy as np
import pytest
import torch
from gym_toys import Masked, Sampler
from gymnasium import spaces

from scoutrl.cli.main import main
from scoutrl.envs import registry
from scoutrl.envs.check import check

SPOILED_OBSERVATIONS = {
    "range": np.float32([0, 3]),
    "shape": np.zeros(3, np.float32),
    "dtype": np.zeros(2),
    "nan": np.float32([0, np.nan]),
}


class Drift(gym.Env):
    """Sound, but for the named faults."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, *faults):
        self.faults, self.buffer = faults, np.zeros(2, np.float32)

    def observe(self):
        self.buffer[:] = random.random() if "global generator" in self.faults else self.np_random.random()
        return self.buffer if "alias" in self.faults else self.buffer.copy()

    def reset(self, *, seed=None, options=None):
        if "fixed seed" in self.faults or ("default seed" in self.faults and seed is None):
            seed = 7
        super().reset(seed=seed)
        self.age = 0
        return self.observe() if "old reset" in self.faults else (self.observe(), {})

    def step(self, action):
        self.age += 1
        faults = self.faults if self.age == 3 else ()
        if "raise" in faults:
            raise KeyError("no such gear")
        if "hang" in faults:
            time.sleep(60)
        if "no return" in faults:
            return None
        if "old step" in self.faults:
            return self.observe(), 0.0, False, {}
        observation = next((SPOILED_OBSERVATIONS[f] for f in faults if f in SPOILED_OBSERVATIONS), None)
        reward = np.inf if "infinite reward" in faults else [1, 2] if "two rewards" in faults else 1.0
        reward = torch.tensor(reward) if "tensor reward" in faults else reward
        is_over = self.age == 5 and "endless" not in self.faults
        flags = (is_over, False) if "no limit" in self.faults else (0 if "flag" in faults else False, is_over)
        return self.observe() if observation is None else observation, reward, *flags, {}


@pytest.fixture(autouse=True)
def short_play(monkeypatch):
    """A count of steps ends the play, so that no result depends on the clock."""
    monkeypatch.setattr("scoutrl.envs.check.batch._MOST_STEPS", 5)
    monkeypatch.setattr("scoutrl.envs.check.plain.ENDLESS_STEPS", 100)


def findings(source, **options):
    report = check(source, seconds=100, **options)
    return [str(finding) for finding in report.errors + report.warnings]


@pytest.mark.parametrize(
    ("fault", "level", "words"),
    [
        ("range", "error", "At step 3 of an episode, observation is 3 at [1], outside its space"),
        ("shape", "error", "has shape (3,)"),
        ("dtype", "warning", "has dtype float64"),
        ("nan", "error", "holds nan"),
        ("infinite reward", "error", "the reward is inf"),
        ("two rewards", "error", "the reward is [1, 2]"),
        ("flag", "warning", "terminated is 0"),
        ("alias", "warning", "share one buffer"),
        ("global generator", "error", "same seed and the same actions differ"),
        ("fixed seed", "warning", "the seed is ignored"),
        ("default seed", "warning", "without a seed gives the same episode"),
        ("no limit", "warning", "No time limit"),
        ("endless", "error", "had not ended after 100 steps"),
        ("old reset", "error", "old Gym API"),
        ("old step", "error", "old Gym API"),
        ("no return", "error", "truncated, info), got None"),
        ("raise", "error", "raised KeyError: 'no such gear' ("),
    ],
)
def test_each_fault_gives_one_finding_with_its_fix(fault, level, words):
    (finding,) = findings(lambda: Drift(fault))
    assert finding.startswith(level) and words in finding
    assert "Fix: " in finding or "Port it" in finding or "must return" in finding


def test_all_faults_are_reported_together():
    assert len(findings(lambda: Drift("range", "infinite reward", "alias", "global generator"))) == 4


def test_an_environment_that_hangs_is_interrupted_at_its_line():
    (finding,) = findings(lambda: Drift("hang"), timeout=0.5)
    assert "still running after 0.5 s" in finding and __file__ in finding


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (lambda: Masked([[1, 1, 1], [0, 0, 0], None]), "leaves no legal action"),
        (lambda: Masked([[1, 1, 1], None, None]), "is missing"),
        (lambda: Masked([[1, 1], [1, 1]], "method"), "action_masks() has 2 entries"),
        (lambda: Masked([None, [1, 1, 1]]), "the first reset gave none"),
        (lambda: Sampler(spaces.Dict(a=spaces.Sequence(spaces.Discrete(2)))), "['a'] is a Sequence"),
        (lambda: Masked([None, None], action_space=spaces.Dict(a=spaces.Discrete(2))), "is a Dict"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_bad_masks_spaces_and_constructors_are_errors(source, words):
    assert any(finding.startswith("error") and words in finding for finding in findings(source))


@pytest.mark.parametrize(
    "source",
    [Drift, lambda: Drift("tensor reward"), "Taxi-v4", "MiniGrid-Fetch-5x5-N2-v0", "BabyAI-GoToRedBall-v0"],
)
def test_sound_environments_have_no_findings(source):
    assert findings(source) == []


@pytest.mark.skipif(not registry.installed("envpool"), reason="needs the envpool extra")
def test_a_task_that_exists_only_as_a_batch_is_checked_as_one():
    report = check("CartpoleSwingup-v1")
    assert not report.findings and "envpool backend" in report.facts["speed"]


def test_the_command_prints_a_report_and_fails_only_on_errors(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    main(["check", "env=gym_toys:Counter", "env_kwargs.ending=truncated", "env_kwargs.length=1"])
    output = capsys.readouterr().out
    assert "steps/s alone" in output and "mean return 1" in output and "Found 0 errors and " in output
    with pytest.raises(SystemExit) as failure:
        main(["check", "env=gym_toys:Counter", "env_kwargs.length=null"])
    assert failure.value.code == 1 and "raised TypeError" in capsys.readouterr().out
    (tmp_path / "old_task.py").write_text("import gym")
    monkeypatch.setitem(sys.modules, "gym", None)
    for arguments, message in (
        ([], "Say which environment"),
        (["env=Taxi-v4", "seconds=0"], "seconds must"),
        (["env=old_task:Task"], "old Gym package"),
    ):
        with pytest.raises(SystemExit, match=message):
            main(["check", *arguments])
