import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from scoutrl.algos import PPO
from scoutrl.core.errors import ConfigError
from scoutrl.core.run.directory import RunDirectory
from scoutrl.core.run.metrics import read_metrics
from scoutrl.core.tree import tree_map

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).with_name("two_ranks.py")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address, SCRIPT]
    settings = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=folder, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("steps/s") == 1
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return [torch.load(folder / f"rank{rank}.pt", weights_only=True) for rank in range(2)]


@pytest.mark.parametrize(("name", "hidden"), [("kernel", (64, 64)), ("autograd", (16,))])
def test_one_update_equals_a_single_processs_on_the_joined_batch(name, hidden, ranks):
    config = PPO.Config(rollout_steps=16, minibatch_size=128, epochs=3, hidden=hidden)
    agent = PPO("Pendulum-v1", config, num_envs=8, device="cpu")
    joined = tree_map(lambda *halves: torch.cat(halves, 1), *(rank[name]["experience"] for rank in ranks))
    assert not torch.equal(*joined[0]["obs"].chunk(2, 1))
    collect = agent._collect

    def replay():
        collect()
        tree_map(torch.Tensor.copy_, (vars(agent.collector.rollout), agent.collector.extras), joined)

    agent._collect = replay
    agent.iterate(0.0)
    normalisers = agent.policy.preprocessor.state_dict(), agent.reward_scaler.moments.state_dict()
    for rank in ranks:
        expected = (agent.optimizer.flat, agent.optimizer.momentum, *normalisers)
        torch.testing.assert_close(rank[name]["learned"], expected, rtol=1e-4, atol=2e-6)


def test_two_ranks_solve_cart_pole_with_identical_weights(folder):
    run = RunDirectory(folder / "cartpole")
    checkpoint, summary = run.read_checkpoint(), json.loads(run.summary_file.read_text())
    first, second = checkpoint["parts"], checkpoint["other_processes"][0]["parts"]
    for part in ("policy", "critic", "optimizer"):
        torch.testing.assert_close(first[part], second[part], rtol=0, atol=0)
    assert summary["eval_return"] >= 475 and summary["steps"] == 100_352
    rows = [row for row in read_metrics(run.metrics_file) if "episodes" in row]
    # The episodes of one process could account for half of the steps at most.
    assert sum(row["episodes"] * row["episode_length"] for row in rows) > 100_352 / 2
    with pytest.raises(ConfigError, match="processes was 2"):
        PPO("CartPole-v1", run_dir=run.path)


def test_a_signal_to_one_process_saves_both_and_the_run_resumes_exactly(ranks):
    for rank in ranks:
        assert rank["stopped at"] == 128
        assert torch.equal(rank["resumed"], ranks[0]["whole"])


def test_environments_built_with_one_seed_are_set_apart_and_mistakes_are_explained(ranks):
    assert not torch.equal(ranks[0]["first obs"], ranks[1]["first obs"])
    for message, cause in zip(
        ranks[0]["refusals"], ("Only PPO", "num_envs=5", "differ in: seed"), strict=True
    ):
        assert cause in message
