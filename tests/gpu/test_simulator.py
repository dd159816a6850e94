"""The simulated GPU catches planted faults."""

import gc

import numpy as np
import pytest
import torch

from scoutrl.algos import PPO
from scoutrl.core.graphs import Graphed
from scoutrl.rewards import Reward

pytestmark = pytest.mark.gpu(only="simulated")  # a failed capture can spoil a real GPU for later tests


def on_gpu(*shape):
    return torch.rand(shape or (3,), device="cuda")


REFUSED = {
    "adding": lambda: on_gpu() + torch.ones(3),
    "joining": lambda: torch.cat([on_gpu(), torch.ones(3)]),
    "numpy": lambda: on_gpu().numpy(),
    "asarray": lambda: np.asarray(on_gpu()),
    "host generator": lambda: torch.rand(3, device="cuda", generator=torch.Generator()),
    "device generator": lambda: torch.randperm(3, generator=torch.Generator("cuda")),
    "device index": lambda: torch.ones(3)[on_gpu().long()],
    "host index": lambda: on_gpu().index_select(0, torch.tensor([0])),
    "host layer": lambda: torch.nn.Linear(3, 1)(on_gpu()),
    "host total": lambda: torch.zeros(()).add_(on_gpu().sum()),
    "integer product": lambda: on_gpu(2, 2).long() @ on_gpu(2, 2).long(),
    "two GPUs": lambda: on_gpu() + on_gpu().to("cuda:1"),
    "generator state": lambda: torch.Generator("cuda").set_state(torch.Generator().get_state()),
}
REFUSED_IN_A_CAPTURE = {
    "item": lambda x: x.sum().item(),
    "tolist": lambda x: x.tolist(),
    "cpu": lambda x: x.cpu(),
    "mask": lambda x: x[x > 0],
    "list index": lambda x: x[[0, 1]],
    "bool": lambda x: bool(x.any()),
    "tensor": lambda x: torch.tensor(1.0, device="cuda"),
    "new_tensor": lambda x: x.new_tensor([1.0]),
    "nonzero": lambda x: x.nonzero(),
    "unique": lambda x: x.unique(),
    "assigned number": lambda x: x.__setitem__(x.long(), 1.0),
    "unregistered generator": lambda x: torch.rand(3, device="cuda", generator=torch.Generator("cuda")),
    "inference mode": torch.inference_mode()(lambda x: x.sum().item()),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_what_cuda_refuses_is_refused(fault):
    with pytest.raises((RuntimeError, TypeError), match=r"device|not implemented|RNG state"):
        REFUSED[fault]()


@pytest.mark.parametrize("fault", REFUSED_IN_A_CAPTURE)
def test_what_needs_the_host_is_refused_only_in_a_capture(fault):
    values = on_gpu()
    graphed = Graphed(lambda: REFUSED_IN_A_CAPTURE[fault](values), values.device)
    graphed()
    with pytest.raises(RuntimeError, match="captur"):
        graphed()


def test_a_replay_runs_no_python_and_a_capture_runs_no_kernels():
    total, calls = torch.zeros(1, device="cuda"), []
    graphed = Graphed(lambda: (calls.append(0), total.add_(len(calls))), total.device)
    for _ in range(4):
        graphed()
    assert total.item() == 1 + 2 + 2 + 2 and len(calls) == 2


def test_destroying_a_graph_spoils_the_running_capture():
    values, dead = on_gpu(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(dead):
        values.add_(1)
    dead.cycle = dead
    with pytest.raises(RuntimeError, match="invalidated"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        del dead
        gc.collect()


class Rebinds(Reward):
    capturable = True

    def bind(self, context):
        self.scale = torch.ones((), device=context.device)

    def score(self, batch):
        return batch.reward * self.scale

    def update(self, rollout):
        self.scale = self.scale * 2
        return {}


def test_a_tensor_that_is_replaced_after_the_capture_is_noticed():
    config = PPO.Config(rollout_steps=4, epochs=1)
    agent = PPO("CartPole-v1", config, num_envs=4, reward=Rebinds(), device="cuda")
    with pytest.raises(RuntimeError, match="freed"):
        agent.learn(64, progress=False)
