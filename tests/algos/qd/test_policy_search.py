import json
import os
import signal
import sys

import numpy as np
import pytest
import torch
from runs import assert_same_run

from scoutrl.algos import (
    PPO,
    SAC,
    SERENE,
    STAX,
    MapElites,
    NoveltySearch,
    PolicySearch,
    evaluate,
    export_policy,
    load_archive,
    load_policy,
)
from scoutrl.algos.qd import Descriptor
from scoutrl.cli.main import main
from scoutrl.core import ConfigError, StorageError
from scoutrl.envs.arenas import CURLING

SHORT = {"max_steps": 150}
PICTURES = {"frame_size": 16, "channels": (4, 4), "epochs": 2}
QUIET = {"progress": False, "eval_episodes": 0}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_a_search_announces_itself_in_one_line(capfd):
    main(["train", "algo=ns", "env=Curling-v0", "evaluations=200", "eval_episodes=0", "plot=false"])
    (line,) = [line for line in capfd.readouterr().err.splitlines() if "Training" in line or "in all" in line]
    assert line.startswith("Training ns for 200 evaluations in all, into runs")


def test_serene_finds_both_goals_and_its_policies_go_where_the_archive_says(tmp_path):
    summary = PolicySearch(SERENE, "Curling-v0", run_dir="run").learn(10_000, eval_episodes=1, progress=False)
    assert (
        min(summary["best_reward_goal_1"], summary["best_reward_goal_2"]) > 0.6 and summary["coverage"] > 0.3
    )
    assert summary["eval_return"] == pytest.approx(summary["best_reward"])
    archive = load_archive("run")
    np.testing.assert_allclose(archive.returns, CURLING.goal_rewards(archive.positions).sum(1), atol=1e-5)
    assert summary["qd_score"] == pytest.approx(archive.returns.sum())
    assert summary["coverage"] < len(archive) / 2500  # the emitters' episodes do not count
    for goal in CURLING.goals:
        assert evaluate(load_policy("run", near=goal[:2]), "Curling-v0", 1).mean > 0.6
    with pytest.raises(ConfigError, match="near must have shape"):
        load_policy("run", near=[1])


@pytest.mark.parametrize(
    ("method", "env", "settings", "env_kwargs"),
    [
        (STAX, "Curling-v0", PICTURES | {"population": 20, "chunk": 100, "rewarded_above": -1}, SHORT),
        (MapElites, "Swimmer-v5", {"batch_size": 100, "descriptor": "mean"}, {"max_episode_steps": 3}),
    ],
)
def test_an_interrupted_run_ends_bit_for_bit(method, env, settings, env_kwargs, tmp_path):
    def learn(name, **options):
        run = PolicySearch(method, env, method.Config(**settings), env_kwargs=env_kwargs, run_dir=name)
        return run.learn(700, log_every=1, **QUIET, **options)

    learn("whole")
    with pytest.raises(SystemExit):
        learn("cut", callback=lambda row: row["evaluations"] > 250 and os.kill(os.getpid(), signal.SIGTERM))
    assert json.loads((tmp_path / "cut/summary.json").read_text())["evaluations"] < 700
    learn("cut")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_a_run_refuses_other_settings_and_remakes_its_results(tmp_path):
    PolicySearch(NoveltySearch, "Curling-v0", run_dir="run").learn(100, **QUIET)
    with pytest.raises(ConfigError, match=r"algo\.neighbours was 15, not 3"):
        PolicySearch(NoveltySearch, "Curling-v0", NoveltySearch.Config(neighbours=3), run_dir="run")
    with pytest.raises(ConfigError, match="algo was ns, not ppo"):
        PPO("Curling-v0", run_dir="run")
    (tmp_path / "run/archive.pt").write_bytes(b"broken")
    with pytest.raises(StorageError, match="damaged"):
        load_archive("run")
    (tmp_path / "run/archive.pt").unlink()
    assert PolicySearch(NoveltySearch, "Curling-v0", run_dir="run").learn(**QUIET)["evaluations"] == 100
    assert len(load_archive("run"))


def test_the_search_is_told_your_descriptor_and_the_map_keeps_the_fields():
    own = Descriptor(
        lambda played: played.fields["joint_angles"][:, :, 0].max(1)[:, None],
        ["joint_angles"],
        ranges=[(0, 1.3)],
    )
    run = PolicySearch(MapElites, "Curling-v0", descriptor=own, env_kwargs=SHORT)
    run.learn(400, **QUIET)
    assert run.search.archive.descriptors.shape[1] == 1 and run.search.archive.descriptors.min() == 0
    assert run.archive.positions.shape[1] == 2


def test_stax_is_blind_to_the_map():
    runs = [
        PolicySearch(
            STAX, "Curling-v0", STAX.Config(**PICTURES, population=20, chunk=60, **place), env_kwargs=SHORT
        )
        for place in ({}, {"fields": ["joint_angles", "ball_velocity"], "ranges": [(-3, 3)]})
    ]
    for run in runs:
        run.learn(300, **QUIET)
    assert (runs[0].search.ask() == runs[1].search.ask()).all()
    assert [run.archive.map_cells for run in runs] == [50, 18]


@pytest.mark.parametrize("learner", [PPO, SAC])
def test_gradient_methods_run_on_an_arena(learner):
    agent = learner("RedundantArm-v0", env_kwargs={"max_steps": 5}, run_dir="run")
    summary = agent.learn(100, eval_episodes=1, progress=False)
    assert (summary["backend"], summary["eval_return"]) == ("native", 0)


def test_an_evolved_policy_is_exported(tmp_path):
    run = PolicySearch(NoveltySearch, "Curling-v0")
    run.learn(100, **QUIET)
    program = torch.export.load(export_policy(run.policy, tmp_path / "policy.pt2")).module()
    obs = np.float32([0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    action = program({"observation": torch.from_numpy(obs)[None]})["action"][0]
    assert action.tolist() == run.policy.act(obs).tolist()


def test_a_target_return_stops_the_search():
    summary = PolicySearch(NoveltySearch, "CartPole-v1").learn(50_000, target_return=500, **QUIET)
    assert summary["best_reward"] == 500 and summary["evaluations"] < 50_000


@pytest.mark.parametrize("algo", ["ns", "map_elites", "cma_me", "cma_mae", "taxons", "serene"])
def test_each_method_runs_from_the_command_line(algo, tmp_path):
    main(["train", f"algo={algo}", "env=Curling-v0", "evaluations=3e2", "eval_episodes=0", "plot=false"])
    summary = json.loads((tmp_path / f"runs/Curling-v0-{algo}-seed0/summary.json").read_text())
    assert summary["evaluations"] >= 300 and summary["steps"] == 500 * summary["evaluations"]
    assert 0 < summary["coverage"] < 0.2


def test_figures_and_a_video_from_the_command_line(tmp_path):
    task = ["env=Curling-v0", "env_kwargs.max_steps=20", "eval_episodes=1"]
    main(["train", "algo=stax", *task, "evaluations=100", "run_dir=run"])
    main(["eval", "run=run", "near=[0.8,-0.8]", "episodes=1", "video=run/near.gif", "video_episodes=1"])
    for name in ("curve.png", "map.png", "reconstructions.png", "near.gif"):
        assert (tmp_path / "run" / name).stat().st_size > 1000


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algo=ns env=Curling-v0 steps=5", "Its budget is evaluations="),
        ("algo=ppo env=Curling-v0 evaluations=5", "Its budget is steps="),
        ("algo=ns env=Curling-v0 reward=episodic_count", "would go stale"),
        ("algo=ns env=Acrobot-v1", "Say what describes a behaviour"),
        ("algo=ns env=Curling-v0 algo.fields=positon", "Did you mean position"),
        ("algo=ns env=HardMaze-v0 algo.fields=heading", "Say what describes a behaviour"),
        ("algo=ns env=Curling-v0 algo.ranges=[[0,1],[0,1],[0,1]]", "hold 2 numbers"),
        ("algo=map_elites env=Curling-v0 algo.descriptor=signature", "needs their ranges"),
        ("algo=stax env=Curling-v0 algo.descriptor=samples", "learns its descriptor"),
        ("algo=stax env=Curling-v0 algo.frame_size=18", "multiple of 4"),
        ("algo=ns env=Curling-v0 descriptor=signature", r"see algo\.descriptor"),
    ],
)
def test_mistakes_get_one_message_and_leave_no_run(overrides, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        main(["train", *overrides.split()])
    assert not (tmp_path / "runs").exists()


def test_pyribs_can_drive_the_evaluator(example):
    pytest.importorskip("ribs")
    assert example("with_pyribs").main(generations=12).stats.coverage > 0.1
