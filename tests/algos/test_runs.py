import errno
import functools
import json
import os
import signal

import pytest
import torch
import yaml
from runs import assert_same_run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_envs import GoesBad, Match

from scoutrl.algos import PPO, load_policy
from scoutrl.algos.training.presets import Preset
from scoutrl.core import ConfigError, StorageError, TrainingError
from scoutrl.core.run.directory import RunDirectory
from scoutrl.core.run.metrics import read_metrics
from scoutrl.rewards import EpisodicCount, Reward

SMALL = {"rollout_steps": 16, "minibatch_size": 32, "epochs": 2, "hidden": (8,)}
QUIET = {"eval_episodes": 0, "progress": False}


def agent_in(run_dir, env="CartPole-v1", reward=None, seed=0, **settings):
    config = PPO.Config(**SMALL | settings)
    return PPO(env, config, reward=reward, seed=seed, num_envs=4, device="cpu", run_dir=run_dir)


def signal_at(steps, number):
    return lambda row: row["steps"] == steps and signal.raise_signal(number)


class Noise(Reward):
    def bind(self, context):
        self.generator = torch.Generator().manual_seed(0)

    def observe(self, step):
        return torch.rand(len(step.reward), generator=self.generator)

    def score(self, batch):
        return batch.note


@pytest.mark.parametrize(
    ("env", "reward", "number"),
    [
        ("MiniGrid-DoorKey-5x5-v0", EpisodicCount, signal.SIGTERM),
        ("Pendulum-v1", Noise, signal.SIGUSR1),
        ("Hopper-v5", lambda: None, signal.SIGINT),
    ],
)
def test_a_signal_saves_and_the_run_then_ends_as_if_uninterrupted(env, reward, number, tmp_path):
    agent_in(tmp_path / "whole", env, reward()).learn(640, **QUIET)
    with pytest.raises(KeyboardInterrupt if number == signal.SIGINT else SystemExit):
        agent_in(tmp_path / "cut", env, reward()).learn(640, callback=signal_at(192, number), **QUIET)
    resumed = agent_in(tmp_path / "cut", env, reward())
    assert resumed.steps == 192
    resumed.learn(**QUIET)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_the_directory_holds_what_it_promises(tmp_path):
    returned = agent_in(tmp_path).learn(128, eval_episodes=3, progress=False)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary == returned | {"format_version": 1}
    assert (summary["algo"], summary["backend"], summary["steps"]) == ("ppo", "native", 128)
    assert min(summary[key] for key in ("eval_return", "startup_seconds", "train_seconds")) > 0
    assert (
        yaml.safe_load((tmp_path / "config.yaml").read_text())["algo"].keys() >= PPO.Config().to_dict().keys()
    )
    events = EventAccumulator(str(tmp_path)).Reload().Scalars("value_loss")
    rows = [row for row in read_metrics(tmp_path / "metrics.jsonl") if "value_loss" in row]
    assert [(event.step, event.value) for event in events] == [
        (row["steps"], row["value_loss"]) for row in rows
    ]


def test_a_finished_run_is_left_alone_and_a_larger_budget_extends_it(tmp_path):
    summary = agent_in(tmp_path).learn(128, eval_episodes=1, progress=False)
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert agent_in(tmp_path).learn(64, eval_episodes=1, progress=False) == summary
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files
    assert agent_in(tmp_path).learn(256, **QUIET)["steps"] == 256


def test_a_later_preset_does_not_change_an_old_run(tmp_path, monkeypatch):
    first = PPO("CartPole-v1", run_dir=tmp_path)
    first.learn(1, **QUIET)
    monkeypatch.setattr(PPO, "preset", lambda *_: Preset(3, 5, {"lr": 0.5, "hidden": (3,)}))
    again = PPO("CartPole-v1", run_dir=tmp_path)
    assert (again.config, again.env.num_envs, again.steps) == (first.config, first.env.num_envs, first.steps)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lr": 0.5, "gamma": 0.5}, r"algo\.lr was .*, not 0\.5; algo\.gamma"),
        ({"seed": 1}, "seed was 0, not 1"),
        ({"env": "Pendulum-v1"}, "env was CartPole-v1"),
        ({"reward": EpisodicCount()}, "reward was unset, not episodic_count"),
    ],
)
def test_a_changed_setting_is_refused_by_name(change, message, tmp_path):
    agent_in(tmp_path).learn(64, **QUIET)
    with pytest.raises(ConfigError, match=message):
        agent_in(tmp_path, **change)


def test_only_one_writer_at_a_time_and_a_stale_agent_catches_up(tmp_path):
    waiting = agent_in(tmp_path / "run")
    with RunDirectory(tmp_path / "run").locked(), pytest.raises(StorageError, match="Another process"):
        waiting.learn(64, **QUIET)
    agent_in(tmp_path / "run").learn(128, **QUIET)
    assert waiting.learn(64, **QUIET)["steps"] == 128


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("checkpoint.pt", b"PK", "damaged"),
        ("checkpoint.pt", None, "no checkpoint.pt"),
        ("config.yaml", None, "no config.yaml"),
        ("config.yaml", b"algo: [", "damaged"),
        ("config.yaml", b"format_version: 1", "`algo` is missing"),
        ("config.yaml", b"format_version: 7", "Upgrade"),
    ],
)
def test_a_damaged_directory_is_refused_and_left_as_it_is(name, contents, message, tmp_path):
    agent_in(tmp_path).learn(64, **QUIET)
    (tmp_path / name).write_bytes(contents) if contents else (tmp_path / name).unlink()
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(StorageError, match=message):
        agent_in(tmp_path).learn(128, **QUIET)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_what_the_checkpoint_can_supply_is_made_again(tmp_path):
    agent_in(tmp_path).learn(64, **QUIET)
    (tmp_path / "policy.pt").unlink()
    (tmp_path / "summary.json").write_text("{")
    config = tmp_path / "config.yaml"
    config.write_bytes(config.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"steps": 128, "val')
    assert agent_in(tmp_path).learn(64, **QUIET)["steps"] == 64
    assert load_policy(tmp_path).spec.hidden == (8,)
    assert [json.loads(line)["steps"] for line in (tmp_path / "metrics.jsonl").read_text().splitlines()] == [
        64
    ]


def test_a_directory_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="Cannot write"):
        agent_in(tmp_path / "file" / "run").learn(64, **QUIET)


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    def fill_disk(row):
        def fail(descriptor):
            raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", fail)

    agent_in(tmp_path).learn(64, **QUIET)
    with pytest.raises(StorageError, match="No space left"):
        agent_in(tmp_path).learn(256, callback=fill_disk, **QUIET)
    assert agent_in(tmp_path).steps == 64
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize(
    ("what", "message"),
    [("observation", "non-finite observation"), ("reward", "non-finite reward"), ("exception", "on fire")],
)
def test_a_broken_environment_stops_the_run_at_its_last_good_checkpoint(what, message, tmp_path):
    env = functools.partial(GoesBad, what)
    with pytest.raises(TrainingError, match=message):
        agent_in(tmp_path, env).learn(640, checkpoint_seconds=0, **QUIET)
    resumed = agent_in(tmp_path, env)
    assert resumed.steps == 128
    assert resumed.optimizer.flat.isfinite().all()


def test_divergence_stops_the_run_and_is_not_saved(tmp_path):
    agent = agent_in(tmp_path, "Pendulum-v1", lr=1e30, activation="relu")
    with pytest.raises(TrainingError, match="diverged"):
        agent.learn(640, **QUIET)
    with pytest.raises(TrainingError, match="cannot go on"):
        agent.learn(640, **QUIET)
    assert not (tmp_path / "policy.pt").exists()


def test_a_backend_without_state_says_that_episodes_restart(tmp_path, caplog, monkeypatch):
    agent_in(tmp_path, Match).learn(64, **QUIET)
    assert agent_in(tmp_path, Match).learn(128, **QUIET)["steps"] == 128
    assert "new episodes" in caplog.text
