"""What the one training loop promises, for every kind of learner."""

import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from runs import assert_same_run

from scoutrl.algos import IQL, PPO, RLPD, SAC, GoExplore, MapElites, PolicySearch, ResetFree
from scoutrl.core import StorageError, TrainingError
from scoutrl.core.run import clock
from scoutrl.core.run.directory import RunDirectory
from scoutrl.core.run.metrics import read_metrics

LOG = Path(__file__).parents[1] / "fixtures" / "v1" / "offline" / "log.csv"
TINY = {"hidden": (4,), "batch_size": 8}
ONLINE = TINY | {"buffer_size": 300, "updates_per_step": 0.1}
PENDULUM = {"env": "Pendulum-v1", "num_envs": 2, "device": "cpu"}
# Each takes four iterations.
LEARNERS = {
    "ppo": (
        lambda **more: PPO(config=PPO.Config(rollout_steps=8, epochs=1), **PENDULUM, **more),
        {"steps": 64},
    ),
    "go-explore": (  # two iterations explore, and two learn from what they found
        lambda **more: GoExplore(
            "CartPole-v1",
            GoExplore.Config(rollout_steps=16, epochs=1, max_cells=50),
            num_envs=2,
            device="cpu",
            **more,
        ),
        {"steps": 128},
    ),
    "sac": (
        lambda **more: SAC(config=SAC.Config(warmup_steps=8, **ONLINE), **PENDULUM, **more),
        {"steps": 200},
    ),
    "offline": (lambda **more: IQL(LOG, IQL.Config(**TINY), **PENDULUM, **more), {"steps": 200}),
    "fine-tuning": (
        lambda **more: IQL(LOG, IQL.Config(**ONLINE), **PENDULUM, **more),
        {"steps": 50, "online_steps": 150},
    ),
    "prior data": (
        lambda **more: RLPD(LOG, RLPD.Config(warmup_steps=8, critics=2, **ONLINE), **PENDULUM, **more),
        {"steps": 200},
    ),
    "reset-free": (
        lambda **more: ResetFree(
            LOG, ResetFree.Config(success_threshold=0.2, **ONLINE), backward_dataset=LOG, **PENDULUM, **more
        ),
        {"steps": 50, "online_steps": 150},
    ),
    "population": (
        lambda **more: PolicySearch(
            MapElites, "Curling-v0", MapElites.Config(cells=4, map_cells=4, **TINY), device="cpu", **more
        ),
        {"evaluations": 32},
    ),
}


@pytest.fixture(params=LEARNERS)
def build(request, tmp_path, monkeypatch):
    """Builds the learner in a folder. Its `train` runs the whole budget."""
    make, budget = LEARNERS[request.param]
    monkeypatch.setattr("scoutrl.rewards.learned.detector._UPDATES", 1)

    def built(folder="run", **options):
        learner = make(run_dir=tmp_path / folder, **options)
        quiet = {"eval_episodes": 0, "progress": False, "log_every": 1}
        learner.train = lambda **options: learner.learn(**budget, **quiet | options)
        return learner

    return built


def at_row(number, action):
    rows = []
    return lambda row: rows.append(row) or (len(rows) == number and action())


def test_a_run_stopped_by_a_callback_a_signal_and_an_error_ends_like_a_whole_one(build, tmp_path):
    whole = build("whole").train()
    assert build().train(callback=at_row(1, lambda: True))["steps"] < whole["steps"]
    with pytest.raises(SystemExit) as exit_status:
        build().train(callback=at_row(1, lambda: signal.raise_signal(signal.SIGTERM)))
    assert exit_status.value.code == 128 + signal.SIGTERM
    with pytest.raises(ZeroDivisionError):
        build().train(callback=at_row(1, lambda: 1 / 0))
    rows = []
    build().train(callback=rows.append)
    assert len(rows) == 1
    assert_same_run(tmp_path / "whole", tmp_path / "run")


def test_a_failed_iteration_is_not_saved_and_the_next_call_goes_back(build, tmp_path, monkeypatch):
    build("whole").train()
    learner = build()
    advance = learner.advance

    def spoil(progress):
        advance(progress)
        raise TrainingError("It broke.")

    fail = at_row(2, lambda: monkeypatch.setattr(learner, "advance", spoil))
    with pytest.raises(TrainingError, match=r"Stopped after .* It broke\. The last checkpoint in .* is kept"):
        learner.train(callback=fail, checkpoint_seconds=0)
    monkeypatch.undo()
    learner.train()
    assert_same_run(tmp_path / "whole", tmp_path / "run")


def test_evaluations_reach_the_log_and_a_finished_run_is_left_alone(build, tmp_path):
    summary = build().train(eval_every=1, eval_episodes=1)
    returns = [
        row["eval_return"] for row in read_metrics(tmp_path / "run" / "metrics.jsonl") if "eval_return" in row
    ]
    assert len(returns) == 4 and returns[-1] == summary["eval_return"]
    files = {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    assert build().train(eval_episodes=1) == summary
    assert {path: path.read_bytes() for path in (tmp_path / "run").iterdir()} == files


def test_a_run_that_is_training_is_neither_shared_nor_moved_aside(build, tmp_path):
    build().train(callback=lambda row: True)
    with RunDirectory(tmp_path / "run").locked():
        with pytest.raises(StorageError, match="Another process"):
            build().train()
        with pytest.raises(StorageError, match="Another process"):
            build(fresh=True)
    assert build(fresh=True).budget_spent == 0 < build("run.old-1").budget_spent


def test_waiting_for_a_person_is_not_training_time(monkeypatch):
    hours = iter(range(0, 10**9, 3600))
    monkeypatch.setattr(time, "perf_counter", lambda: next(hours))
    monkeypatch.setattr(clock, "_paused_seconds", 0.0)
    started = clock.now()
    with clock.paused():
        for _ in range(100):
            time.perf_counter()
    assert clock.now() - started == 2 * 3600


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    "hang", ["time.sleep(600)", "[lock(mutex), lock(mutex)]"], ids=["python", "compiled"]
)
def test_a_signal_ends_work_that_hangs(hang):
    script = f"""
        import ctypes, os, signal, threading, time
        from scoutrl.core.run import signals
        signals._SECONDS_TO_UNWIND = 0.1
        lock, mutex = ctypes.CDLL(None).pthread_mutex_lock, ctypes.create_string_buffer(64)
        with signals.DeferredStop(enabled=True) as stop, stop.waiting_at_most(0.1):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM)).start()
            {hang}
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 128 + signal.SIGTERM and "SIGTERM: the iteration has not ended" in done.stderr
