"""Comparing runs, and running the command line."""

import subprocess
import sys

import torch

from scoutrl.core.run.metrics import read_metrics

COMMAND = [sys.executable, "-m", "scoutrl.cli"]
CLOCKS = ("train_seconds", "steps_per_second", "timed_steps", "evaluations_per_second", "timed_evaluations")


def scoutrl(*arguments, cwd):
    return subprocess.run([*COMMAND, *arguments], cwd=cwd, capture_output=True, text=True, timeout=600)


def assert_identical(first, second, where="state"):
    if isinstance(first, dict):
        assert first.keys() == second.keys(), where
        for key in first.keys() - set(CLOCKS):
            assert_identical(first[key], second[key], f"{where}.{key}")
    elif isinstance(first, list | tuple):
        for index, pair in enumerate(zip(first, second, strict=True)):
            assert_identical(*pair, f"{where}[{index}]")
    elif isinstance(first, torch.Tensor):
        torch.testing.assert_close(first, second, rtol=0, atol=0, equal_nan=True, msg=where)
    else:
        assert first == second, where


def assert_same_run(first, second):
    for name in ("policy.pt", "checkpoint.pt"):
        assert_identical(*(torch.load(run / name, weights_only=True) for run in (first, second)), name)
    assert_identical(*(read_metrics(run / "metrics.jsonl") for run in (first, second)), "metrics")
