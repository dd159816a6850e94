import shutil
import sys
from pathlib import Path

import pytest

from scoutrl.cli.main import main

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v1"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_collect_a_mixture_in_the_environment_of_a_run_and_inspect_it(capsys):
    pytest.importorskip("minari")
    shutil.copytree(FIXTURES / "ppo", "runs/a")
    mixture = ["run=[random,runs/a]", "shares=[1,3]", "noise=[0,0.1]", "env_kwargs.max_episode_steps=5"]
    main(["collect", *mixture, "episodes=4e0", "out=my data, v1"])
    collected = capsys.readouterr().out
    assert "Episodes      4:" in collected
    main(["inspect", "dataset=my data, v1"])
    assert capsys.readouterr().out == collected


def test_collect_from_a_stable_baselines3_agent(capsys):
    pytest.importorskip("minari")
    from stable_baselines3 import PPO

    PPO("MlpPolicy", "CartPole-v1", device="cpu").save("agent.zip")
    main(["collect", "run=agent.zip", "env=CartPole-v1", "steps=2e1", "fields=[pole_angle]", "out=data"])
    assert "obs (4,), pole_angle\n" in capsys.readouterr().out


def test_inspect_a_table_with_its_own_names_against_an_environment(capsys):
    Path("log.csv").write_text(
        "cos;sin;Speed (rad/s);torque;score\n1;0;0,5;1;-1\n1;0;0,25;-2;-3\n0;1;1;0;-5\n"
    )
    table = ["inspect", "dataset=log.csv", "columns.obs=[cos,sin,speed]", "columns.action=torque"]
    main([*table, "columns.reward=score", "env=Pendulum-v1"])
    text = capsys.readouterr().out
    assert "Box(-2.0, 2.0, (1,), float32)" in text and "-4 ± 0" in text and "Warning: Dropped" in text
    with pytest.raises(SystemExit, match=r"log\.csv: cos to Speed .* has shape \(3,\)"):
        main([*table, "env=CartPole-v1"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inspect", "Say which dataset"),
        ("inspect dataset=nothing.csv", "no dataset at nothing.csv"),
        ("collect out=data steps=5", "Say which policy"),
        ("collect run=random steps=5", "Say which new folder"),
        ("collect run=random steps=5 out=data", "Say which environment"),
        ("collect run=runs/nothing steps=5 out=data", "runs/nothing"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(arguments.split())
