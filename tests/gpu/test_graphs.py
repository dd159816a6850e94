"""CUDA graphs beside the rest of a user's process: other agents, the garbage collector and torch's flags."""

import gc
import weakref

import pytest
import torch

from scoutrl.algos import PPO
from scoutrl.algos.on_policy.presets import ppo_preset
from scoutrl.core.graphs import Graphed

TINY = {"rollout_steps": 2, "epochs": 1, "hidden": (4,)}


def trained(**settings):
    agent = PPO("CartPole-v1", PPO.Config(**TINY | settings), num_envs=2, device="cuda")
    agent.learn(8, progress=False)
    return agent


@pytest.fixture
def eager_collector():
    """Full collections after every few allocations. What exists already is left out, to keep them quick."""
    thresholds = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(100, 1, 1)
    yield
    gc.set_threshold(*thresholds)
    gc.unfreeze()


@pytest.mark.gpu
def test_twenty_agents_train_in_a_row_while_the_garbage_collector_runs_often(eager_collector):
    alive = []

    def drop_agents_and_collect(phase, info):
        """The worst moment for an earlier agent to die is within a capture, so none dies until then."""
        if phase == "start" and torch.cuda.is_current_stream_capturing():
            alive.clear()

    gc.callbacks.append(drop_agents_and_collect)
    try:
        for _ in range(20):
            alive[:] = [trained()]
            assert alive[0].steps == 8 and gc.isenabled()
    finally:
        gc.callbacks.remove(drop_agents_and_collect)


@pytest.mark.gpu
def test_closing_an_agent_frees_its_graphs(monkeypatch):
    graphs, make_graph = [], torch.cuda.CUDAGraph

    def watched():
        graph = make_graph()
        graphs.append(weakref.ref(graph))
        return graph

    monkeypatch.setattr(torch.cuda, "CUDAGraph", watched)
    agent = trained()
    assert len(graphs) == 3 and all(graph() for graph in graphs)
    agent.close()
    assert not any(graph() for graph in graphs)


@pytest.mark.gpu
@pytest.mark.skipif(not hasattr(torch.backends.cuda.matmul, "fp32_precision"), reason="needs torch 2.9")
@pytest.mark.parametrize(("chosen", "used"), [("none", "tf32"), ("tf32", "tf32"), ("ieee", "ieee")])
def test_tf32_is_used_unless_the_user_has_chosen_a_precision(chosen, used):
    matmul = torch.backends.cuda.matmul
    matmul.fp32_precision = chosen
    try:
        assert Graphed(lambda: matmul.fp32_precision, torch.device("cuda", 0))() == used
        assert matmul.fp32_precision == chosen
    finally:
        matmul.fp32_precision = "none"


@pytest.mark.parametrize("task", ["Hopper", "Walker2d", "HalfCheetah", "Ant", "Humanoid", "Swimmer"])
def test_a_task_keeps_its_tuning_in_warp(task):
    on_cpu, on_gpu = (
        ppo_preset(f"{task}-v5", on_gpu, recurrent=False).on_backend("warp") for on_gpu in (False, True)
    )
    changed = {key for key, value in on_cpu.settings.items() if on_gpu.settings[key] != value}
    assert changed <= {"rollout_steps", "minibatch_size", "epochs"} and on_gpu.num_envs == 1024
