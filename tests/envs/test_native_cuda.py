"""The CUDA kernels: compiled without a GPU, and compared with the CPU where there is one."""

import types

import numba
import pytest
import torch
from gpu_support import simulating
from native_support import (
    native,
    native_task,
    one_id_for_each_kernel,
    random_actions,
    record,
    same,
    trajectory,
)

from scoutrl.envs.native import kernels
from scoutrl.envs.native.buffers import allocate

KERNEL_IDS = one_id_for_each_kernel()
# The simulator runs the CPU's kernels, so there these tests check only the code around them.
ON_A_GPU = pytest.mark.parametrize("env_id", simulating(["Pendulum-v1"], KERNEL_IDS))


@pytest.mark.parametrize("env_id", KERNEL_IDS)
@pytest.mark.slow
def test_kernels_compile_to_ptx(env_id, monkeypatch):
    pytest.importorskip("numba_cuda")
    cuda = kernels.import_cuda()
    device = types.SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    task = native_task(env_id)
    arguments = (*kernels.views(allocate(task, 2, "cpu"), torch.Tensor.numpy), task.params, 1, kernels.STEP)
    kernel = kernels.cuda_kernel(task.reset, task.step, task.observe)
    ptx, _ = cuda.compile_ptx(kernel, tuple(map(numba.typeof, arguments)), cc=(9, 0))
    assert ".entry" in ptx
    assert "NRT_" not in ptx and "malloc" not in ptx


def pair(env_id, *devices):
    envs = [native(env_id, 100, device=device, max_episode_steps=20) for device in devices]
    for env in envs:
        env.reset()
    return envs


@ON_A_GPU
def test_cuda_matches_the_cpu(env_id):
    on_cpu, on_gpu = pair(env_id, "cpu", "cuda")
    actions = random_actions(on_cpu, 70)
    tolerance = 0 if env_id.startswith("MiniGrid") else 1e-5  # sines and fused multiplies round differently
    expected, actual = trajectory(on_cpu, actions), trajectory(on_gpu, actions.cuda())
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=tolerance, check_device=False)


@ON_A_GPU
def test_a_graph_matches_eager_steps(env_id):
    eager, captured = pair(env_id, "cuda", "cuda")
    assert captured.capturable
    actions = random_actions(eager, 70).cuda()
    action, graph = actions[0].clone(), torch.cuda.CUDAGraph()
    record(captured.step(action))  # torch loads its own kernels at first use
    captured.reset(0)
    with torch.cuda.graph(graph):
        outputs = record(captured.step(action))
    for next_action, expected in zip(actions, trajectory(eager, actions), strict=True):
        action.copy_(next_action)
        graph.replay()
        assert same(outputs, expected)


@pytest.mark.gpu
def test_state_moves_between_devices_and_wild_actions_are_clamped():
    on_cpu, on_gpu = pair("MiniGrid-DoorKey-8x8-v0", "cpu", "cuda")
    actions = random_actions(on_cpu, 30) * 3 - 6
    trajectory(on_cpu, actions[:7].clamp(0, 6))
    on_gpu.load_state_dict(on_cpu.state_dict())
    expected, actual = trajectory(on_cpu, actions.clamp(0, 6)), trajectory(on_gpu, actions.cuda())
    torch.testing.assert_close(actual, expected, check_device=False)
