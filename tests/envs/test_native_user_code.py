"""A user's own native task: its edits reach the kernel, and its indices are checked."""

import dataclasses
import importlib
import os
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import pytest
import torch

from scoutrl.core.errors import ConfigError, TrainingError
from scoutrl.envs.check import check
from scoutrl.envs.native import kernels
from scoutrl.envs.native.driver import NativeEnv
from scoutrl.envs.native.user_code import UserCode

CONSTANTS = """
import enum, os
import numba
import numpy as np
from numba.extending import overload, register_jitable

START, SIZES, TABLE = 1.0, (2, 3), np.arange(2000.0)
FROM_OUTSIDE = float(os.environ.get("OUTSIDE", 0))
UNUSED = 7

class Mode(enum.IntEnum):
    FAST = 4

@register_jitable
def innermost(scale=5):
    return 10 * scale

@numba.njit
def compiled():
    return 100

def overloaded():
    return 1e3

@overload(overloaded)
def _overloaded():
    return lambda: 1000

@register_jitable
def helper():
    return innermost() + compiled() + overloaded() + TABLE[1000] + SIZES[1] + Mode.FAST.value + FROM_OUTSIDE

@register_jitable
def put(array, index):
    array[index] = 1
"""
TASK = """
import own_constants
from gymnasium import spaces
from numba.extending import register_jitable
from own_constants import START, put
from scoutrl.envs.native.task import Task

@register_jitable
def reset(state, params, rng):
    state[0], state[1] = START + own_constants.helper(), 0

@register_jitable
def step(state, action, step_count, params, rng):
    put(state, params[0] if step_count == 50 else 1)
    if step_count == params[2]:
        raise ValueError("out of fuel")
    return 0.0, False

@register_jitable
def observe(state, params, obs):
    obs[0][params[1]] = state[0]

TASK = Task(
    name="Own", reset=reset, step=step, observe=observe, params=(1, 0, -1), state_size=2,
    max_episode_steps=60, observation_space=spaces.Box(0, 1e4, (1,)), action_space=spaces.Discrete(2),
)
WRONG = Task(**vars(TASK) | {"params": (2, 0, -1)})
"""
FIRST_OBS = 1 + 50 + 100 + 1000 + 1000 + 3 + 4


def write_modules(folder, constants=CONSTANTS):
    (folder / "own_constants.py").write_text(constants)
    (folder / "own_task.py").write_text(TASK)


def load(folder, constants=CONSTANTS):
    """The task's module, imported anew."""
    write_modules(folder, constants)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(sys, "dont_write_bytecode", True)
        for name in ("own_constants", "own_task"):
            sys.modules.pop(name, None)
        return importlib.import_module("own_task")


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return load(tmp_path_factory.mktemp("task")).TASK


def digest(task, params=()):
    return UserCode(task.reset, task.step, task.observe, params=params).digest


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("= 1.0,", "= 1.5,", True),
        ("(2, 3)", "(2, 4)", True),
        ("np.arange(2000.0)", "np.arange(2000.0); TABLE[1000] = 0", True),
        ('"OUTSIDE", 0', '"OUTSIDE", 1', True),
        ("FAST = 4", "FAST = 5", True),
        ("scale=5", "scale=6", True),
        ("10 * scale", "10 + scale", True),
        ("return 100\n", "return 101\n", True),
        ("lambda: 1000", "lambda: 1001", True),
        ("UNUSED = 7", "UNUSED = 8  # a remark\n\n", False),
    ],
)
def test_a_kernel_is_identified_by_all_that_it_reaches(old, new, matters, tmp_path):
    before = digest(load(tmp_path).TASK)
    assert (digest(load(tmp_path, CONSTANTS.replace(old, new)).TASK) != before) == matters


def test_the_order_of_the_params_identifies_a_kernel_and_their_values_do_not(task):
    first, second = namedtuple("Params", "mass drag"), namedtuple("Params", "drag mass")
    assert digest(task, first(1.0, 2.0)) == digest(task, first(3.0, 4.0)) != digest(task, second(1.0, 2.0))


def test_a_constant_that_changes_within_a_process_is_compiled_in_again(task, monkeypatch):
    assert NativeEnv(task).reset().item() == FIRST_OBS
    constants = task.reset.__globals__["own_constants"]
    monkeypatch.setattr(constants, "FROM_OUTSIDE", 0.5)
    assert NativeEnv(task).reset().item() == FIRST_OBS + 0.5


START = """
import sys
from own_task import TASK
from scoutrl.envs.native import driver, kernels
loops, build = [], kernels.checked_loop
kernels.checked_loop = lambda *key: loops.append(build(*key)) or loops[-1]
obs = driver.NativeEnv(TASK).reset().item()
hits = len(loops[0].kernel.stats.cache_hits)
print(obs, hits, sorted({"minigrid", "pygame", "numba.cuda"} & set(sys.modules)))
"""


@pytest.mark.slow
def test_a_second_start_loads_the_kernel_from_disk_until_an_imported_constant_changes(tmp_path):
    def start():
        variables = os.environ | {"SCOUTRL_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(
            [sys.executable, "-B", "-c", START], cwd=tmp_path, env=variables, text=True
        )

    write_modules(tmp_path)
    assert start() == f"{FIRST_OBS}.0 0 []\n"
    assert start() == f"{FIRST_OBS}.0 1 []\n"
    write_modules(tmp_path, CONSTANTS.replace("= 1.0,", "= 1.5,"))
    assert start() == f"{FIRST_OBS}.5 0 []\n"


def test_a_missing_source_is_refused(task):
    with pytest.raises(ConfigError, match=r"gone\.py among its sources"):
        NativeEnv(dataclasses.replace(task, sources=(Path("gone.py"),)))


def play(env, steps):
    env.reset()
    for _ in range(steps):
        env.step(torch.zeros(env.num_envs))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ((2, 0, -1), r"index 2 is out of bounds .* size 2 \(.*own_constants.py:\d+\)"),
        ((-3, 0, -1), "index -3 is out of bounds"),
        ((1, 1, -1), r"index 1 is out of bounds .* size 1 \(.*own_task.py:\d+\)"),
        ((1, 0, 7), "raised an error"),
    ],
)
def test_a_fault_in_the_kernel_is_an_error_and_harms_no_neighbour(params, message, task):
    env = NativeEnv(dataclasses.replace(task, params=params), num_envs=3)
    with pytest.raises(TrainingError, match=f"Own, environment 2: .*({message})"):
        play(env, 50)
    assert env._batch.state[:, 0].tolist() == [FIRST_OBS] * 3


def test_a_parallel_batch_checks_its_indices_too(task, torch_threads):
    torch_threads(2)
    env = NativeEnv(dataclasses.replace(task, params=(2, 0, -1)), num_envs=2 * kernels.ROWS_PER_THREAD)
    with pytest.raises(TrainingError, match="index 2 is out of bounds"):
        play(env, 50)


@pytest.mark.gpu
def test_a_task_for_the_gpu_has_its_indices_checked_on_the_cpu_first(task):
    with pytest.raises(TrainingError, match="index 2 is out of bounds"):
        NativeEnv(dataclasses.replace(task, params=(2, 0, -1)), device="cuda")


def test_check_takes_a_task_a_batch_of_it_or_its_name(task, monkeypatch, tmp_path):
    assert not check(task).findings and not check(NativeEnv(task)).findings
    write_modules(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (error,) = check("own_task:WRONG").errors
    assert "index 2 is out of bounds" in error.problem
