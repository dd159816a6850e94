"""How many kernels, graphs and waits a GPU is given. These are counts, and say nothing of speed."""

import pytest
import torch
from simulated_gpu import machine

from scoutrl.algos import PPO, SAC
from scoutrl.core.errors import TrainingError
from scoutrl.core.kernels import cuda

pytestmark = pytest.mark.gpu(only="simulated")
DOOR_KEY = "MiniGrid-DoorKey-8x8-v0"


def counted(what, function):
    before = getattr(machine, what)
    function()
    return getattr(machine, what) - before


def door_key(**settings):
    """The preset's networks and loss. The count of kernels does not depend on the batch's size."""
    agent = PPO(
        DOOR_KEY, PPO.Config(**{"rollout_steps": 2, "epochs": 1} | settings), num_envs=8, device="cuda"
    )
    agent.iterate(0.0)
    return agent


def test_a_step_of_ppos_rollout_takes_few_kernels():
    short, long = (counted("kernels", door_key(rollout_steps=steps)._collect_rollout) for steps in (2, 6))
    assert (long - short) / 4 == 10


def test_a_minibatch_takes_few_kernels():
    """With its share of a shuffle, and with its metrics, which only the last epoch measures."""
    one, four = (counted("kernels", door_key(minibatch_size=size)._learn_from_rollout) for size in (16, 4))
    assert (four - one) / 3 == 44


def pendulum(**settings):
    config = SAC.Config(warmup_steps=2, batch_size=4, buffer_size=100, hidden=(4,), **settings)
    agent = SAC("Pendulum-v1", config, num_envs=10, device="cuda")
    agent.learn(100, progress=False)
    return agent


def test_a_step_of_sac_is_one_graph_and_the_host_waits_only_after_the_last():
    agent, waits = pendulum(updates_per_step=0.1), []
    check = agent.collector.check
    agent.collector.check = lambda steps: (waits.append(machine.syncs), check(steps))
    before = machine.syncs
    assert counted("replays", lambda: agent.iterate(0.0)) == agent.steps_per_iteration // 10 == 5
    assert waits == [before]


def test_sac_still_stops_at_an_observation_that_is_not_finite():
    agent = pendulum(updates_per_step=0.1)
    agent.env._batch.state[3] = torch.nan
    with pytest.raises(TrainingError, match=r"non-finite observation \(nan, in environment 3\)"):
        agent.learn(200, progress=False)


def test_without_numba_cuda_torch_alone_learns_the_same(monkeypatch):
    with_kernels = door_key()
    monkeypatch.setattr(cuda, "can_launch", lambda device: False)
    in_torch = door_key()
    assert with_kernels._fused and with_kernels._sampler and not (in_torch._fused or in_torch._sampler)
    torch.testing.assert_close(
        with_kernels.optimizer.momentum, in_torch.optimizer.momentum, atol=1e-6, rtol=1e-3
    )
