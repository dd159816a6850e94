"""Launches each kind of kernel through the real numba-cuda onto libcuda.c, and prints what the driver saw as
JSON.

It needs a process of its own, which finds that driver first: tests/gpu/test_stub_driver.py starts it.
"""

import ctypes
import json
import re
from unittest import mock

import numpy as np
import torch
from native_walk import WALK

from scoutrl.algos import PPO
from scoutrl.algos.on_policy.fused_gradient import make_fused
from scoutrl.algos.on_policy.sampler import make_sampler
from scoutrl.algos.qd.population import Population
from scoutrl.core.kernels.cuda import import_cuda
from scoutrl.envs import make
from scoutrl.envs.native.driver import NativeEnv

from . import simulate


def stepping(env):
    env.reset()
    return lambda: env.step(torch.zeros(env.num_envs, device=env.device))


def playing(population):
    return lambda: population.evaluate(np.zeros((100, population.genome_size)), seed=0)


def learning(task):
    """Sampling, the sparse layer, the loss and Adam, on tensors that stay as they were made."""
    agent = PPO(task, PPO.Config(rollout_steps=1, epochs=1), num_envs=2, device="cuda")
    networks, weights = agent._networks, (0.2, 0.01, 0.5)
    agent._fused = make_fused(networks, agent.optimizer, weights)
    make_sampler(networks, agent.generator).collect()
    agent._learn_from_rollout()
    return lambda: agent.optimizer.step(torch.zeros_like(agent.optimizer.flat))


KERNELS = {
    "built-in task": lambda: stepping(make("CartPole-v1", 1000, device="cuda")),
    "own task": lambda: stepping(NativeEnv(WALK, num_envs=65, device="cuda")),
    "whole episodes": lambda: playing(Population("CartPole-v1", device="cuda")),
    "ppo on a grid": lambda: learning("MiniGrid-Empty-5x5-v0"),
    "ppo with real actions": lambda: learning("Pendulum-v1"),
}


def observe(build):
    driver, dispatcher = ctypes.CDLL("libcuda.so.1"), import_cuda().dispatcher
    with (
        spy(dispatcher._Kernel, "__init__") as compilations,
        spy(dispatcher._Kernel, "launch") as kernels,
        spy(dispatcher, "launch") as launches,
    ):
        launch = build()
        before, stream = ctypes.c_uint.in_dll(driver, "stub_launches").value, torch.cuda.Stream()
        with torch.cuda.stream(stream):
            launch()
    unfilled = 0
    for kernel, call in zip(kernels.call_args_list, launches.call_args_list, strict=True):
        ptx = kernel.args[0]._codelibrary.get_asm_str(cc=(9, 0))
        _stream, _config, _kernel, *arguments = call.args
        unfilled += abs(re.search(r"\.entry[^)]*", ptx)[0].count(".param ") - len(arguments))
        assert "malloc" not in ptx
    return {
        "compiled": compilations.called,
        "launches": ctypes.c_uint.in_dll(driver, "stub_launches").value - before,
        "grid": [ctypes.c_uint.in_dll(driver, name).value for name in ("stub_blocks", "stub_block_size")],
        "on torch's stream": ctypes.c_uint64.in_dll(driver, "stub_stream").value == stream.cuda_stream,
        "unfilled parameters": unfilled,
    }


def spy(owner, name):
    real = getattr(owner, name)
    return mock.patch.object(owner, name, autospec=isinstance(owner, type) or None, side_effect=real)


if __name__ == "__main__":
    with simulate(native_kernels=False):
        print(json.dumps({name: observe(build) for name, build in KERNELS.items()}))
