import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
from gym_toys import Counter, Faulty, Goals

from scoutrl.core.errors import ConfigError, TrainingError
from scoutrl.envs import make

TESTS = str(Path(__file__).parents[1])


def workers_of(process=None):
    return [
        child for child in psutil.Process(process).children() if "import serve" in " ".join(child.cmdline())
    ]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("source", ["MiniGrid-LavaGapS5-v0", lambda: gym.wrappers.TimeLimit(Counter(4), 3)])
def test_workers_give_the_same_results_as_one_process(source):
    with (
        make(source, 5, seed=3, backend="gymnasium") as alone,
        make(source, 5, seed=3, backend="gymnasium", workers=2) as spread,
    ):
        assert len(workers_of()) == 2 and spread.fields == alone.fields
        torch.testing.assert_close(spread.reset(), alone.reset(), rtol=0, atol=0)
        ends = 0
        for actions in torch.randint(3, (30, 5), generator=torch.Generator().manual_seed(0)):
            results = []
            for env in (alone, spread):
                step = env.step(actions)
                results.append({**vars(step), "fields": dict(step.fields), "now": dict(env.current_fields())})
            torch.testing.assert_close(*results, rtol=0, atol=0)
            ends += int(step.terminated.sum())
        assert ends > 0
        if isinstance(source, str):
            assert np.array_equal(spread.render(4), alone.render(4))
    assert not workers_of()


def test_workers_judge_goals_and_outlast_the_signals_that_ask_for_a_save():
    with make(Goals, workers=4) as env:
        (worker,) = workers_of()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            worker.send_signal(number)
        assert env.compute_reward(torch.ones(3, 2), torch.zeros(3, 2)).tolist() == [-2, -2, -2]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"environment 1\) failed in step: KeyError: 'no such gear' \(.*gym_toys.py:\d+\)"),
        ("exit", "Worker 1 of gym_toys:Faulty exited with code 3"),
        ("killed", "Worker [01] of gym_toys:Faulty was killed by SIGKILL"),
    ],
)
def test_a_failing_worker_stops_all_of_them(fault, message):
    env = make(Faulty, 2, workers=2, env_kwargs={"fault": fault})
    env.reset()
    workers = workers_of()
    if fault == "killed":
        workers[0].kill()
    with pytest.raises(TrainingError, match=message):
        env.step(torch.tensor([0, 777]))
    assert len(workers) == 2 and not any(worker.is_running() for worker in workers)


def test_a_failed_start_leaves_no_worker():
    with pytest.raises(ConfigError, match=r"no argument named 'lenght'.*Did you mean length"):
        make(Counter, 2, workers=2, env_kwargs={"lenght": 2})
    lock = threading.Lock()
    with pytest.raises(ConfigError, match="cannot be sent to a worker"):
        make(lambda: Counter(lock), workers=1)
    assert not workers_of()


def test_a_script_registers_its_own_environment_and_is_killed(tmp_path):
    """The script has no main guard. One worker is idle, and one is stuck with a process of its own."""
    marker = tmp_path / "child"
    script = tmp_path / "script.py"
    script.write_text(f"""
import sys; sys.path.append({TESTS!r})
import gymnasium as gym, torch
from gym_toys import Faulty
from scoutrl.envs import make

class Mine(Faulty):
    pass

gym.register("Mine-v0", entry_point="__main__:Mine", kwargs=dict(fault="hang", marker={str(marker)!r}))
env = make(lambda: gym.make("Mine-v0"), 2, workers=2)
env.reset()
env.step(torch.tensor([0, 777]))
""")
    parent = subprocess.Popen([sys.executable, script], cwd=tmp_path)
    try:
        wait_until(lambda: parent.poll() is not None or (marker.exists() and marker.read_text()))
        family = [*workers_of(parent.pid), psutil.Process(int(marker.read_text()))]
        assert len(family) == 3
        assert not any("libtorch" in region.path for region in family[0].memory_maps())
    finally:
        os.kill(parent.pid, signal.SIGKILL)
        parent.wait()
    wait_until(lambda: all(map(is_gone, family)))
