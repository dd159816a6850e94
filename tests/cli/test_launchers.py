"""Real launchers with real signals. A process that imports torch is slow to start, so there are few."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path

import psutil
import pytest
import yaml
from design_support import Scripted, program
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from processes import assert_all_end
from runs import COMMAND, assert_same_run

from scoutrl.algos import PPO
from scoutrl.cli.launch.ray_start import start_ray
from scoutrl.cli.main import main
from scoutrl.core.errors import ConfigError
from scoutrl.rewards.llm import Transcript

pytestmark = pytest.mark.slow

SMALL = ["num_envs=4", "algo.rollout_steps=16", "algo.epochs=1", "steps=512", "device=cpu"]
TINY = [*SMALL, "eval_episodes=2", "log_every=64", "plot=false"]
JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]

# Named in env=, so that only workers import it. Every third iteration receives the next signal in a file.
SABOTEUR = """
import itertools, os, pathlib, signal
from scoutrl.algos import PPO

iterate, calls, file = PPO.iterate, itertools.count(1), pathlib.Path("signals")

def sabotaged(*arguments):
    if next(calls) % 3 == 0 and (names := file.read_text().split()):
        file.write_text(" ".join(names[1:]))
        os.kill(os.getpid(), getattr(signal, names[0]))
    return iterate(*arguments)

PPO.iterate = sabotaged
"""

# A verb without torch. Its items are the names of the files in items/, in which each notes its starts.
VERB = """
import json, os, pathlib, signal, sys, time
from scoutrl.cli.hydra_app import run_verb
from scoutrl.cli.launch import Failure, launch
from scoutrl.core.errors import ConfigError
from scoutrl.core.run.signals import DeferredStop

def work(name):
    file = pathlib.Path("items", name)
    with DeferredStop(enabled=True) as stop:
        file.write_text(starts := file.read_text() + "x")
        if name == "poison" or (name == "unlucky" and starts == "x"):
            os.kill(os.getpid(), signal.SIGKILL)
        if name == "wrong":
            raise ConfigError("No such thing.")
        while name == "patient" and len(pathlib.Path("items/poison").read_text()) < 2:
            time.sleep(0.05)
        while name == "endless" and not stop.received:
            time.sleep(0.05)
        if stop.received:
            time.sleep(1.5)  # saving takes longer than a launcher would wait
            file.write_text("saved")
    return [name, os.environ.get("OMP_NUM_THREADS"), launch(lambda _: os.getpid(), [0]) == [os.getpid()]]

def job(config):
    names = sorted(os.listdir("items"))
    results = [each.message if isinstance(each, Failure) else each for each in launch(work, names)]
    pathlib.Path("results.json").write_text(json.dumps(dict(zip(names, results))))

run_verb("inspect", job, sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def start_verb(items, *arguments):
    Path("items").mkdir()
    for name in items:
        Path("items", name).touch()
    Path("verb.py").write_text(VERB)
    environment = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
    return subprocess.Popen([sys.executable, "verb.py", *arguments], env=environment, start_new_session=True)


def results_of(process):
    assert process.wait(timeout=300) == 0
    return json.loads(Path("results.json").read_text())


def sabotage(*signals):
    Path("saboteur.py").write_text(SABOTEUR)
    Path("signals").write_text(" ".join(signals))
    return "env=saboteur:CartPole-v1"


def assert_one_undisturbed_run(sweep):
    assert not Path("signals").read_text()
    (run,) = Path(sweep).glob("*CartPole*")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "saboteur", types.ModuleType("saboteur"))
        main(["train", "env=saboteur:CartPole-v1", *TINY, "algo.lr=1e-3", "run_dir=undisturbed"])
    assert_same_run(run, Path("undisturbed"))


def test_an_item_that_kills_its_worker_fails_alone():
    results = results_of(start_verb(["patient", "poison", "sound", "wrong"], *JOBLIB))
    assert "died 3 times" in results["poison"]
    assert results["wrong"] == "No such thing."
    assert results["patient"][0] == "patient"
    _, threads, nested_launch_stays = results["sound"]
    assert int(threads) <= max(1, os.cpu_count() // 2) and nested_launch_stays
    assert Path("items/sound").read_text() == Path("items/patient").read_text() == "x"


def test_submitit_launches_again_only_what_died():
    pytest.importorskip("submitit")
    results = results_of(start_verb(["sound", "unlucky"], "hydra/launcher=submitit_local"))
    assert results == {"sound": ["sound", "1", True], "unlucky": ["unlucky", "1", True]}
    assert [Path("items", name).read_text() for name in results] == ["x", "xx"]


@pytest.mark.parametrize("launcher", [JOBLIB, ["hydra/launcher=submitit_local"]], ids=["joblib", "submitit"])
@pytest.mark.parametrize("is_killed", [False, True], ids=["ctrl-c", "killed"])
def test_however_the_command_ends_its_workers_save_and_end(launcher, is_killed):
    if launcher != JOBLIB:
        pytest.importorskip("submitit")
    process = start_verb(["endless"], *launcher)
    while not Path("items/endless").read_text():
        assert process.poll() is None
        time.sleep(0.05)
    workers = psutil.Process(process.pid).children(recursive=True)
    if is_killed:
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGINT)
    assert process.wait(timeout=300) != 0
    assert is_killed or Path("items/endless").read_text() == "saved"
    assert_all_end(workers)
    assert Path("items/endless").read_text() == "saved"
    assert not Path("results.json").exists() and not list(Path("runs").glob(".stop*"))


def test_a_local_ray_is_never_started_with_its_dashboard(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ConfigError, match="has no dashboard"):
        start_ray({"include_dashboard": True})


def test_submitit_is_refused_on_windows(monkeypatch):
    monkeypatch.setattr("scoutrl.cli.launch.scheduling.sys", types.SimpleNamespace(platform="win32"))
    with pytest.raises(SystemExit, match="Windows lacks"):
        main(["train", "-m", "env=CartPole-v1", "hydra/launcher=submitit_local"])


def test_a_ray_sweep_outlives_a_killed_worker_and_a_mistake():
    pytest.importorskip("ray")
    sweep = ["-m", sabotage("SIGKILL"), *TINY, "algo.lr=-1,1e-3", "run_dir=sweep", "hydra/launcher=ray"]
    with tempfile.TemporaryDirectory() as short:  # a socket's path is limited to about 100 characters
        own = {"RAY_TMPDIR": short, "RAY_ADDRESS": "", "RAY_AUTH_TOKEN": secrets.token_hex()}
        command = [*COMMAND, "train", *sweep, "hydra.launcher.ray.init.num_cpus=1"]
        done = subprocess.run(command, env=os.environ | own, capture_output=True, text=True, timeout=600)
        # That process asks cloud metadata services where it is.
        assert not Path(short, "ray/session_latest/logs/dashboard.log").exists()
        log = Path(short, "ray/session_latest/logs/raylet.out").read_text()
    assert "127.0.0.1" in log
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "1 of 2 runs failed" in done.stderr and done.stderr.count("algo.lr must be above 0") == 1
    assert done.stdout.count("512 steps") == 1
    assert_one_undisturbed_run("sweep")


def test_a_preempted_run_saves_and_is_requeued():
    pytest.importorskip("submitit")
    environment = sabotage("SIGTERM", "SIGUSR2")  # in Slurm's order
    sweep = ["-m", "run_dir=sweep", "hydra/launcher=submitit_local", "fresh=true"]  # fresh only at first
    main(["train", environment, *TINY, "algo.lr=1e-3", *sweep])
    (job,) = Path("sweep/.submitit").glob("[0-9]*")
    log = "".join(file.read_text() for file in job.glob("*_log.*"))
    assert "SIGTERM: saved at step 192" in log and "SIGUSR2: saved at step 384" in log
    assert log.count("Requeued job") == 1 and log.count("512 steps at") == 1
    assert_one_undisturbed_run("sweep")


def test_candidates_trained_side_by_side_end_as_in_sequence(monkeypatch):
    rewards = ["-abs(s.pole_angle)", "abs(s.pole_angle)"]
    for number, reward in enumerate(rewards, start=1):
        Transcript(Scripted(program(reward)), "said.jsonl").ask(f"round 1, candidate {number}", [])
    design = ["design", "env=CartPole-v1", *SMALL, "task=balance", "episodes=2", "video=false", "rounds=1"]
    design += ["candidates=2", "llm=replay", "llm.strict=false", "llm.path=said.jsonl"]
    main([*design, "run_dir=sequence"])
    monkeypatch.setattr(PPO, "learn", None)  # only workers may train
    main([*design, "run_dir=parallel", *JOBLIB])
    ledgers = [json.loads(Path(name, "design.json").read_text()) for name in ("sequence", "parallel")]
    assert ledgers[0] == ledgers[1]
    assert sorted(len(each["trials"]) for each in ledgers[0]["candidates"]) == [2, 4]
    for run in Path("sequence/candidates").iterdir():
        assert_same_run(run, Path("parallel/candidates", run.name))


def test_a_mistake_in_one_run_spares_the_later_ones():
    with pytest.raises(SystemExit, match=r"1 of 2 runs failed.\n  algo.lr=-1: algo.lr must be above 0"):
        main(["train", "-m", "env=CartPole-v1", *TINY, "algo.lr=-1,1e-3", "hydra.sweeper.max_batch_size=1"])
    assert len(list(Path("runs").glob("*/summary.json"))) == 1


def test_optuna_maximises_and_passes_over_diverged_trials(capsys):
    optuna = pytest.importorskip("optuna")
    search = ["train", "-m", "env=CartPole-v1", *TINY, "hydra/sweeper=optuna", "hydra.sweeper.sampler.seed=0"]
    space = ["algo.gamma=tag(log,interval(0.5,0.99))", "algo.lr=1e-2,1e30"]
    main([*search, *space, "hydra.sweeper.n_trials=5", "hydra.sweeper.storage=sqlite:///study.db"])
    scores = [json.loads(file.read_text())["eval_return"] for file in Path("runs").glob("*/summary.json")]
    found = yaml.safe_load(Path("runs/optimization_results.yaml").read_text())
    finished = [score for score in scores if score is not None]
    assert None in scores and max(finished) == found["best_value"]
    (study,) = optuna.get_all_study_summaries("sqlite:///study.db")
    assert study.direction.name == "MAXIMIZE" and study.n_trials == 5
    assert f"algo.gamma={found['best_params']['algo.gamma']}" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"algo\.lr must be above 0"):
        main([*search, "algo.lr=-1,-1", "hydra.sweeper.n_trials=2"])


@pytest.mark.parametrize(
    ("group", "name", "extra"),
    [("launcher", "ray", "ray"), ("launcher", "submitit_slurm", "slurm"), ("sweeper", "optuna", "optuna")],
)
def test_a_missing_extra_is_named(group, name, extra, monkeypatch):
    Plugins.instance()
    monkeypatch.setitem(sys.modules, name.partition("_")[0], None)
    monkeypatch.delitem(ConfigStore.instance().repo["hydra"][group], f"{name}.yaml", raising=False)
    with pytest.raises(SystemExit, match=rf'pip install "\.\[{extra}\]"'):
        main(["train", "-m", "env=CartPole-v1", f"hydra/{group}={name}"])
