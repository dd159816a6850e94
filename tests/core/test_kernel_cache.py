"""Kernels on disk, and in a forked child."""

import os
import subprocess
import sys

import pytest

from scoutrl.core.errors import ConfigError
from scoutrl.core.kernels.jit import cpu_kernel


def double(number):
    return 2 * number


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SCOUTRL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def was_loaded(*sources, **options):
    kernel = cpu_kernel(double, *sources, **options)
    assert kernel(21) == 42
    return bool(kernel.stats.cache_hits)


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


DAMAGES = {
    "emptied": lambda content: b"",
    "cut short": lambda content: content[:-100],
    "zeroed": lambda content: bytes(len(content)),
    "one bit": flip_a_bit,
    "text": lambda content: b"hello",
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_compiled_again_and_replaced(damage, cache):
    assert not was_loaded() and was_loaded()
    (file,) = (path for path in cache.rglob("*") if path.is_file())
    file.write_bytes(DAMAGES[damage](file.read_bytes()))
    assert not was_loaded() and was_loaded()


def test_an_entry_that_cannot_be_read_or_written_only_costs_time(cache):
    was_loaded()
    (file,) = cache.rglob("*.kernel")
    file.unlink()
    file.mkdir()
    assert not was_loaded() and not was_loaded()
    assert list(file.parent.iterdir()) == [file]


def test_sources_options_and_the_version_each_make_another_entry(cache):
    assert not any([was_loaded(), was_loaded(pytest), was_loaded(fastmath=True), was_loaded(version="2")])
    assert was_loaded(pytest)


def test_a_source_that_holds_no_code_is_an_error(tmp_path):
    for source in (tmp_path / "moved.py", tmp_path):
        with pytest.raises(ConfigError, match="no Python code there"):
            cpu_kernel(double, source)


FORK = """
import multiprocessing, torch
from scoutrl.algos import PPO

def build(run_dir):
    config = PPO.Config(rollout_steps=2, epochs=1, minibatch_size=1024, hidden=(8,))
    return PPO("CartPole-v1", config, num_envs=1024, run_dir=run_dir)

def train(agent, steps):
    rows = []
    agent.learn(steps, eval_episodes=0, progress=False, callback=rows.append)
    print(rows[-1]["steps"], round(rows[-1]["reward/task"], 3), flush=True)

def in_the_child():
    torch.rand(300, 300) @ torch.rand(300, 300)
    train(build("child"), 2048)
    train(agent, 4096)

torch.set_num_threads(2)
agent = build(None)
train(agent, 2048)
child = multiprocessing.get_context("fork").Process(target=in_the_child, daemon=True)
child.start()
child.join(200)
print(child.exitcode, torch.get_num_threads())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
@pytest.mark.slow
def test_a_forked_child_trains_after_its_parent_has(tmp_path):
    variables = os.environ | {"OMP_NUM_THREADS": "2"}
    output = subprocess.check_output([sys.executable, "-c", FORK], cwd=tmp_path, env=variables, text=True)
    assert output.splitlines() == ["2048 1.0", "2048 1.0", "4096 1.0", "0 2"]
