import json
import shutil
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from processes import assert_all_end
from runs import COMMAND

from scoutrl.cli.main import main

SUITE = """\
description: A <b>tiny</b> suite.
defaults: {env: CartPole-v1, num_envs: 4, algo.rollout_steps: 16, algo.epochs: 1, steps: 256}
methods:
  ours: {algo.hidden: [8]}
  theirs: {library: sb3}
  broken: {env: CartPool-v1}
  absent: {reward: gail, reward.dataset: "{data}/missing.npz"}
tasks:
  pole: {minutes: 0.1, eval_episodes: 3}
measurements:
  own: {function: "own_measure:doubled", value: 1e3}
"""


@pytest.mark.slow
def test_a_suite_survives_a_failure_reports_it_and_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("tiny.yaml").write_text(SUITE)
    Path("own_measure.py").write_text("def doubled(value):\n    return {'twice': len(range(2 * value))}")
    command, folder = (
        ["bench", "suite=tiny.yaml", "device=cpu", "hydra/launcher=basic"],
        Path("runs/bench/tiny-quick"),
    )
    main([*command, "dry_run=true"])
    assert "another: 4 jobs, about 1 min" in capsys.readouterr().out and not folder.exists()

    with pytest.raises(SystemExit, match=r"(?s)1 of 4 jobs failed.*pole/broken/seed0: .*CartPool"):
        main(command)
    results = json.loads((folder / "results.json").read_text())
    assert [
        (run["method"], run["summary"]["steps"], run["summary"]["eval_episodes"]) for run in results["runs"]
    ] == [
        ("ours", 256, 3),
        ("theirs", 256, 3),
    ]
    assert results["measurements"][0]["rows"] == [{"twice": 2000}]
    assert [each["name"] for each in results["missing"]] == ["pole/broken/seed0", "pole/absent/seed0"]
    assert "stable-baselines3" in results["machines"][0]["versions"]
    page = (folder / "report" / "index.html").read_text()
    assert all(text in page for text in ("theirs", "CartPool", "&lt;b&gt;tiny"))

    Path("tiny.yaml").write_text(SUITE.replace("  broken: {env: CartPool-v1}\n", ""))
    monkeypatch.setattr("scoutrl.cli.verbs.bench.write_report", lambda *_, **__: "")
    main(command)
    assert "Nothing is left to run" in capsys.readouterr().out
    assert json.loads((folder / "results.json").read_text())["runs"] == results["runs"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Say which suite"),
        (["suite=mujoco", "only=hoper"], "Hopper/ppo"),
        (["suite=mujoco", "size=small"], "quick, full"),
        (["suite=mujoco", "seeds=3"], "must be a list"),
        (["suite=typo.yaml"], "Did you mean steps"),
        (["suite=peer.yaml"], "theirs: memory has no counterpart"),
        (["suite=setting.yaml"], "Did you mean hidden"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("typo.yaml").write_text(SUITE.replace(" steps:", " stpes:"))
    Path("peer.yaml").write_text(SUITE.replace("sb3}", "sb3, algo.memory: gru}"))
    Path("setting.yaml").write_text(SUITE.replace("hidden", "hiden"))
    with pytest.raises(SystemExit, match=message):
        main(["bench", *arguments])
    assert not Path("runs").exists()


def test_a_stored_suite_counts_as_done(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(
        shutil.copytree(Path(__file__).parents[1] / "fixtures" / "v1" / "bench", tmp_path / "bench")
    )
    monkeypatch.setattr("scoutrl.cli.verbs.bench.write_report", lambda *_, **__: "")
    stored = Path("runs/results.json").read_text()
    main(["bench", "suite=suite.yaml", "run_dir=runs"])
    assert "Nothing is left to run" in capsys.readouterr().out
    assert json.loads(Path("runs/results.json").read_text()) == json.loads(stored)


# It imports late, reads a table that no key names, and keeps a log that it also reads.
OWN = """
import pathlib

def total(extra):
    from helper import FACTOR
    with open("calls.txt", "a") as calls:
        calls.write("x")
    pathlib.Path("calls.txt").read_text()
    return {"total": FACTOR * int(pathlib.Path("table.txt").read_text())}
"""


@pytest.mark.slow
def test_a_job_is_stale_once_code_or_files_that_it_read_have_changed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = {"own.py": OWN, "helper.py": "FACTOR = 2", "table.txt": "10", "unused.py": "", "arm.stl": "a"}
    files["robot.xml"] = '<mesh file="arm.stl"/>'
    files["suite.yaml"] = 'measurements: {own: {function: "own:total", extra: robot.xml}}'
    for name, text in files.items():
        Path(name).write_text(text)

    def bench(*keys):
        main(["bench", "suite=suite.yaml", "run_dir=out", *keys])
        return capsys.readouterr().out

    def total(folder):
        return json.loads(Path(folder, "results.json").read_text())["measurements"][0]["rows"][0]["total"]

    bench()
    for name, text in {"helper.py": "FACTOR  =  2  # two", "unused.py": "x = 1", "calls.txt": ""}.items():
        Path(name).write_text(text)
    assert "Nothing is left to run" in bench("dry_run=true")
    for name in ("table.txt", "arm.stl", "own.py"):
        Path(name).write_text("7")
        assert f"{name} changed" in bench("dry_run=true")
        Path(name).write_text(files[name])
    Path("helper.py").write_text("FACTOR = 30")
    assert "Nothing is left to run" in bench("allow_code_change=true") and total("out") == 20
    assert "helper.py changed" in bench() and total("out") == 300
    assert len(list(Path("out/.replaced").glob("*/summary.json"))) == 1
    monkeypatch.setattr("scoutrl.cli.verbs.bench.run_job", lambda *_: None)
    assert "0 of 1 jobs are done" in bench("fresh=true") and total("out.old-1") == 300


ENDLESS = """
import pathlib, time

def wait():
    try:
        pathlib.Path("work.partial").touch()
        time.sleep(600)
    finally:
        pathlib.Path("work.partial").unlink()
"""


@pytest.mark.slow
def test_killing_the_command_ends_its_jobs_tidily(tmp_path):
    (tmp_path / "endless.py").write_text(ENDLESS)
    (tmp_path / "suite.yaml").write_text('measurements: {own: {function: "endless:wait"}}')
    with subprocess.Popen([*COMMAND, "bench", "suite=suite.yaml"], cwd=tmp_path) as command:
        while not (tmp_path / "work.partial").exists():
            assert command.poll() is None
            time.sleep(0.05)
        jobs = psutil.Process(command.pid).children(recursive=True)
        command.kill()
    assert_all_end(jobs)
    assert not list(tmp_path.rglob("*.partial"))
