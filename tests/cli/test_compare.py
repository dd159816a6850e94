import json

import pytest

from scoutrl.cli.main import main

TINY = [
    "env=CartPole-v1",
    "num_envs=4",
    "algo.rollout_steps=32",
    "algo.epochs=1",
    "eval_episodes=0",
    "plot=false",
]


def test_programs_and_a_learned_reward_are_compared_and_the_run_is_plotted(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, sign in (("up", "-"), ("down", "")):
        (tmp_path / f"{name}.py").write_text(f"def reward(s):\n    return {sign}abs(s.pole_angle)")
    main(
        ["train", *TINY, "reward=heron", "reward.factors=['-abs(s.pole_angle)']", "steps=2000", "run_dir=run"]
    )
    main(["compare", "run=run", "rewards=[task,up.py,down.py,run]", "episodes=50"])
    assert "2.000  1.000  up.py and down.py" in capsys.readouterr().out
    distances = {
        tuple(row["rewards"]): row
        for row in json.loads((tmp_path / "run/comparison.json").read_text())["distances"]
    }
    assert distances["up.py", "run"]["epic"] < 0.5 < distances["down.py", "run"]["epic"]
    assert (tmp_path / "run/overoptimisation.png").read_bytes().startswith(b"\x89PNG")
    main(["train", *TINY, "reward=saved", "reward.path=run", "steps=128", "run_dir=again"])
    with pytest.raises(SystemExit, match="no file"):
        main(["compare", "env=CartPole-v1", "rewards=[upp.py]"])
