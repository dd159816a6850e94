import argparse
import io
import json
import subprocess
import sys

import pytest
import torch
import yaml
from runs import scoutrl

from scoutrl.cli.main import main

TINY = [
    "env=CartPole-v1",
    "num_envs=4",
    "algo.rollout_steps=16",
    "eval_episodes=0",
    "plot=false",
    "device=cpu",
]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def train(*overrides):
    main(["train", *TINY, "steps=64", *overrides])


def stored(run_dir):
    return yaml.safe_load((run_dir / "config.yaml").read_text())


def test_help_imports_nothing_slow():
    code = "from scoutrl.cli.main import main; import sys; main(['train', '--help']); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "checkpoint_seconds" in output
    assert not {"torch", "numba", "numpy", "hydra"} & set(output.split())


def test_train_then_evaluate_with_a_video(tmp_path):
    run = "it's (a) run, é"
    task = ["env=MiniGrid-Empty-5x5-v0", "env_kwargs.max_steps=1e1", "plot=true", "eval_episodes=2"]
    trained = scoutrl("train", *TINY, *task, "steps=1e2", f"run_dir={run}", cwd=tmp_path)
    assert trained.returncode == 0, trained.stderr
    assert "native backend" in trained.stderr
    assert "steps/s" in trained.stderr
    assert "\r" not in trained.stderr
    assert [path.name for path in tmp_path.iterdir()] == [run]
    assert (tmp_path / run / "curve.png").read_bytes().startswith(b"\x89PNG")
    main(["eval", f"run={run}", "episodes=2", "video=true", "video_episodes=1"])
    main(["eval", f"run={run}/policy.pt", "episodes=2", "video=agent.gif", "video_episodes=1"])
    assert (tmp_path / run / "video.mp4").read_bytes()[4:8] == b"ftyp"
    assert (tmp_path / "agent.gif").read_bytes().startswith(b"GIF89a")


def test_the_default_directory_follows_only_the_seed_and_the_chosen_settings(tmp_path):
    train("algo.minibatch_size=1e2")
    train("algo.minibatch_size=100", "steps=1_28", "log_every=1", "algo.cuda_graphs=false", "threads=1")
    (run,) = (tmp_path / "runs").iterdir()
    assert json.loads((run / "summary.json").read_text())["steps"] == 128
    train("algo.minibatch_size=100", "seed=1")
    train("algo.minibatch_size=50")
    assert len(list((tmp_path / "runs").iterdir())) == 3


def test_a_sweep_puts_each_run_under_run_dir(tmp_path):
    train("-m", "seed=0,1", "reward=episodic_count", "reward.weight=0.1,0.2", "run_dir=sweep")
    configs = [stored(run) for run in (tmp_path / "sweep").iterdir() if run.is_dir()]
    assert sorted((each["seed"], each["reward"]["weight"]) for each in configs) == [
        (0, 0.1),
        (0, 0.2),
        (1, 0.1),
        (1, 0.2),
    ]
    assert not (tmp_path / "runs").exists()


def test_cfg_prints_and_trains_nothing(tmp_path, capsys):
    train("--cfg", "job", "algo.lr=0.01")
    assert yaml.safe_load(capsys.readouterr().out)["algo"]["lr"] == 0.01
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_reads_alike_however_it_was_saved(encoding, tmp_path):
    text = "---\r\n# Café\r\n# @package _global_\r\nseed: 3\r\nalgo:\r\n  lr: 1e-2\r\n  hidden: [8]\r\n"
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/mine.yaml").write_bytes(text.encode(encoding))
    train("--config-dir", "conf", "+experiment=mine", "run_dir=run")
    config = stored(tmp_path / "run")
    assert (config["seed"], config["algo"]["lr"], config["algo"]["hidden"]) == (3, 0.01, [8])


def test_own_rewards_and_algorithms_come_from_the_working_directory(tmp_path):
    (tmp_path / "own_parts.py").write_text(
        "from scoutrl.algos import PPO\nfrom scoutrl.rewards import Reward\n"
        "class Mine(PPO):\n    name = 'mine'\n"
        "class Twice(Reward):\n    def score(self, batch):\n        return 2 * batch.reward\n"
    )
    train("algo._target_=own_parts.Mine", "reward._target_=own_parts.Twice", "run_dir=run")
    assert stored(tmp_path / "run")["algo"]["name"] == "mine"
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text())["reward/twice"] == 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["env=CartPol-v1"], "Did you mean CartPole-v1"),
        (["env=null"], "Say which environment"),
        (["algo=pp0"], "Did you mean ppo"),
        (["reward=potentail"], "Did you mean potential"),
        (["reward=potential"], "Give one of reward.potential"),
        (["reward=potential", "reward.potential=pole_angel"], "Did you mean pole_angle"),
        (["reward=episodic_count", "reward.wieght=1"], "Did you mean weight"),
        (["reward=episodic_count", "reward.memory=0"], "reward.memory must be at least 1"),
        (["reward.weight=1"], "need a reward"),
        (["step=5"], "Did you mean steps"),
        (["+step=5"], "Did you mean steps"),
        (["lr=0.1"], "Did you mean algo.lr"),
        (["algo.gama=0.9"], "Did you mean gamma"),
        (["algo.gamma=2"], "at most 1"),
        (["steps=-5"], "at least 1"),
        (["steps=many"], "must be a finite number"),
        (["seed=0,1"], "Add -m"),
        (["seed=-1"], "at least 0"),
        (["num_envs=0"], "at least 1"),
        (["env_kwargs.gravity=3"], "gravity"),
        (["device=tpu"], "auto, cpu, cuda"),
        (["CartPole-v1"], "Write key=value"),
        (["--config-dir", "missing"], "not found"),
        pytest.param(
            ["device=cuda"],
            "Use device=cpu",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="GPU"),
        ),
    ],
)
def test_a_mistake_gives_one_message_before_any_training(overrides, message, tmp_path):
    with pytest.raises(SystemExit, match=message) as stopped:
        train(*overrides)
    assert "\n" not in stopped.value.code
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "Did you mean train"),
        (["eval"], "Say which run"),
        (["eval", "run=nowhere"], "No such file"),
        (["list", "reward=cuont"], "no reward named"),
        (["bench", "suite=sped"], "Did you mean speed"),
    ],
)
def test_other_commands_explain_mistakes(arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(arguments)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], ["MiniGrid-DoorKey-8x8-v0", "Hopper-v5", "ppo", "episodic_count"]),
        (["env=Hopper-v5"], ["x_velocity", "mujoco"]),
        (["algo=ppo", "env=Hopper-v5"], ["algo.gamma", "The discount."]),
        (["reward=potential"], ["reward.weight"]),
    ],
)
def test_list(arguments, expected, capsys):
    main(["list", *arguments])
    output = capsys.readouterr().out
    assert [word for word in expected if word not in output] == []


def test_output_escapes_what_a_windows_code_page_lacks(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    main(["list", "env=Pendulum-v1"])
    train("run_dir=é走")
    output = sys.stdout.buffer.getvalue().decode("cp1252")
    assert "\\u03c0" in output and "é\\u8d70: 64 steps" in output


def test_hydras_flags_work_and_argparse_is_left_as_it_was(capsys):
    before = dict(vars(argparse.ArgumentParser))
    with pytest.raises(SystemExit):
        main(["inspect", "--hydra-help"])
    assert "--shell-completion" in capsys.readouterr().out
    assert dict(vars(argparse.ArgumentParser)) == before


def test_swept_budgets_are_separate_runs(tmp_path):
    main(["train", *TINY, "-m", "steps=128,64", "run_dir=sweep"])
    summaries = [json.loads(file.read_text()) for file in tmp_path.glob("sweep/*/summary.json")]
    assert sorted(summary["steps"] for summary in summaries) == [64, 128]
