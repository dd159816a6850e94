"""Launches three kernels through the real numba-cuda onto libcuda.c, and prints what the driver saw as JSON.

It needs a process of its own, which finds that driver first: tests/gpu/test_stub_driver.py starts it.
"""

import ctypes
import json
import re
from unittest import mock

import numpy as np
import torch
from native_walk import WALK

from scoutrl.algos.qd.population import Population
from scoutrl.envs import make
from scoutrl.envs.native.cuda import import_cuda
from scoutrl.envs.native.driver import NativeEnv

from . import simulate


def stepping(env):
    env.reset()
    return lambda: env.step(torch.zeros(env.num_envs, device=env.device))


def playing(population):
    return lambda: population.evaluate(np.zeros((100, population.genome_size)), seed=0)


KERNELS = {
    "built-in task": lambda: stepping(make("CartPole-v1", 1000, device="cuda")),
    "own task": lambda: stepping(NativeEnv(WALK, num_envs=65, device="cuda")),
    "whole episodes": lambda: playing(Population("CartPole-v1", device="cuda")),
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
    ptx = kernels.call_args.args[0]._codelibrary.get_asm_str(cc=(9, 0))
    parameters = re.search(r"\.entry[^)]*", ptx)[0].count(".param ")
    _stream, _config, _kernel, *arguments = launches.call_args.args
    return {
        "compiled": compilations.call_count,
        "launches": ctypes.c_uint.in_dll(driver, "stub_launches").value - before,
        "grid": [ctypes.c_uint.in_dll(driver, name).value for name in ("stub_blocks", "stub_block_size")],
        "on torch's stream": ctypes.c_uint64.in_dll(driver, "stub_stream").value == stream.cuda_stream,
        "unfilled parameters": parameters - len(arguments),
    }


def spy(owner, name):
    real = getattr(owner, name)
    return mock.patch.object(owner, name, autospec=isinstance(owner, type) or None, side_effect=real)


if __name__ == "__main__":
    with simulate(native_kernels=False):
        print(json.dumps({name: observe(build) for name, build in KERNELS.items()}))
