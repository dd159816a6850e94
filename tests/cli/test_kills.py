"""Real processes, stopped at arbitrary moments."""

import random
import signal
import subprocess
import time

import pytest
from runs import COMMAND, assert_same_run

from scoutrl.cli.main import main

pytestmark = pytest.mark.slow

SETTINGS = [
    "num_envs=4",
    "algo.rollout_steps=8",
    "algo.epochs=1",
    "algo.hidden=[16]",
    "steps=2400",
    "device=cpu",
]
OPTIONS = ["eval_episodes=0", "plot=false", "threads=1"]


def stop_while_training(arguments, run_dir, number, delay):
    def last_save():
        return checkpoint.stat().st_mtime_ns if checkpoint.exists() else None

    checkpoint = run_dir / "checkpoint.pt"
    before = last_save()
    # Saving after every iteration makes it likely that a kill lands in the middle of a write.
    command = [*COMMAND, *arguments, "checkpoint_seconds=0", f"run_dir={run_dir}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        while last_save() == before and run.poll() is None:
            time.sleep(0.002)
        time.sleep(delay)
        run.send_signal(number)
        messages = run.communicate(timeout=120)[1]
    return run.returncode, messages


@pytest.mark.parametrize(
    ("task", "signals"),
    [
        (["env=MiniGrid-DoorKey-5x5-v0", "reward=episodic_count"], [signal.SIGTERM, signal.SIGKILL]),
        (["env=Ant-v5"], [signal.SIGKILL]),
        (["env=Humanoid-v5"], [signal.SIGTERM]),
    ],
    ids=["DoorKey", "Ant", "Humanoid"],
)
def test_a_run_that_was_stopped_and_killed_ends_bit_for_bit_the_same(task, signals, tmp_path):
    arguments, moments = ["train", *task, *SETTINGS, *OPTIONS], random.Random(task[0])
    main([*arguments, f"run_dir={tmp_path / 'whole'}"])

    for number in signals:
        status, messages = stop_while_training(arguments, tmp_path / "cut", number, moments.uniform(0, 0.1))
        if number == signal.SIGTERM:
            assert status == 128 + number and "saved at step" in messages, messages
        else:
            assert status == -number, messages
    main([*arguments, f"run_dir={tmp_path / 'cut'}"])
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
