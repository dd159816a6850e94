import importlib
import json
import sys
from pathlib import Path

import pytest
from design_support import Scripted, program
from runs import scoutrl

from scoutrl.cli.main import main
from scoutrl.rewards.llm import Transcript

TINY = ["num_envs=4", "algo.rollout_steps=16", "algo.epochs=1", "steps=64", "episodes=2", "device=cpu"]
ONE = ["env=CartPole-v1", *TINY, "rounds=1", "candidates=1", "repairs=0", "llm=replay", "llm.strict=false"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def saying(reply):
    Transcript(Scripted(reply), "said.jsonl").ask("round 1, candidate 1", [])
    return "llm.path=said.jsonl"


def test_sentences_and_expressions_need_no_quoting_and_the_result_can_be_used(tmp_path):
    task, fitness = "don't fall, (ever) ${oc.env:HOME}", "max(abs(s.pole_angle), 0.01) < 0.1"
    main(["design", "-m", *ONE, saying(program("-abs(s.pole_angle)")), f"task={task}", f"fitness={fitness}"])
    [run] = (tmp_path / "runs").glob("CartPole*")
    settings = json.loads((run / "design.json").read_text())["settings"]
    assert (settings["task"], settings["fitness"]) == (task, fitness)
    assert (run / "video.mp4").read_bytes()[4:8] == b"ftyp"
    main(["eval", f"run={run}", "episodes=2"])
    main(
        [
            "train",
            "env=CartPole-v1",
            *TINY[:4],
            "reward=program",
            f"reward.path={run}/reward.py",
            "plot=false",
        ]
    )


def test_an_edit_never_gives_the_old_result(tmp_path, capsys):
    def run(*more):
        sys.modules.pop("my_slider", None)
        importlib.invalidate_caches()
        main(["design", "env=my_slider:Mine", *ONE[1:], said, "task=go", "video=false", "fitness=s.x", *more])
        return capsys.readouterr().out.strip()

    def write(extra):
        Path("my_slider.py").write_text(
            "from pathlib import Path\nfrom design_support import Slider\n\nclass Mine(Slider):\n"
            "    def state_field_values(self):\n"
            f"        return {{'x': float(Path('x.txt').read_text()){extra}, 'speed': self.speed}}\n"
        )

    said = saying(program("s.speed"))
    Path("x.txt").write_text("1")
    write("")
    first = run()
    assert "fitness 1." in first and "fitness 1." in run("run_dir=mine")
    write(" + 10")
    assert "fitness 11." in run()
    with pytest.raises(SystemExit) as stop:
        run("run_dir=mine")
    assert "my_slider.py has changed" in f"{stop.value.code}{capsys.readouterr().err}"
    assert "fitness 1." in run("run_dir=mine", "allow_code_change=true")
    assert "fitness 11." in run("run_dir=mine", "fresh=true") and Path("mine.old-1/design.json").exists()
    write("")
    assert run() == first
    Path("x.txt").write_text("2")
    assert "fitness 2." in run()
    Path("said.jsonl").unlink()
    saying(program("-s.speed"))
    assert "-s.speed" in Path(run().partition(": fitness")[0], "reward.py").read_text()


def test_it_fails_with_one_message_when_no_candidate_works(tmp_path):
    done = scoutrl("design", *ONE, saying(program("s.angel")), "task=balance", "run_dir=run", cwd=tmp_path)
    assert done.returncode == 1
    assert "No candidate" in done.stderr and "angel" in done.stderr and "Traceback" not in done.stderr
    assert "angel" in Path("run/transcript.jsonl").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["task=balance"], "which language model"),
        (["-m", "llm=openai", "llm.base_url=http://ada:word@127.0.0.1:1"], "no login"),
        (["llm=local"], "Describe the task"),
        (["task=balance", "llm=local", "method=eureka"], "auto_mc"),
        (["task=balance", "llm=local", "algo=serene"], "ppo or sac"),
    ],
)
def test_mistakes_are_named(arguments, message, capsys):
    pytest.importorskip("transformers")
    with pytest.raises(SystemExit) as stop:
        main(["design", "env=CartPole-v1", *arguments])
    assert message in f"{stop.value.code}{capsys.readouterr().err}"
