"""A simulated CUDA device, with real values, on any build of torch.

A "device" tensor is an ordinary CPU tensor whose storage carries a tag, so views, parameters and autograd
need no special care. docs/development/gpu-tests.md says what the simulator can and cannot see.
"""

import contextlib
import importlib
from unittest import mock

import torch

from . import graphs, native
from .functions import Functions, Generator, shown_device
from .machine import gpu_index, machine
from .operations import Operations

__all__ = ["machine", "simulate"]

_MEMORY = 8 * 2**30


@contextlib.contextmanager
def simulate(gpus=2, native_kernels=True):
    """Without `native_kernels`, native tasks launch through numba-cuda, which needs a driver."""
    importlib.import_module("torch._dynamo")  # it must see the real torch, and modes import it lazily
    properties = {
        "device": shown_device,
        "is_cuda": lambda tensor: tensor.device.type == "cuda",
        "is_cpu": lambda tensor: tensor.device.type == "cpu",
    }
    machine.reset()
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **_cuda_functions(gpus)))
        stack.enter_context(mock.patch.object(torch, "Generator", Generator))
        for name, getter in properties.items():
            stack.enter_context(mock.patch.object(torch.Tensor, name, property(getter)))
        if native_kernels:
            stack.enter_context(native.cpu_kernels())
        stack.enter_context(Operations())
        stack.enter_context(Functions())
        yield machine


def _cuda_functions(gpus):
    return {
        "is_available": lambda: True,
        "device_count": lambda: gpus,
        "current_device": lambda: machine.current,
        "set_device": lambda device: setattr(machine, "current", gpu_index(device)),
        "device": lambda device: machine.setting(current=gpu_index(device)),
        "synchronize": lambda *_: machine.meet_host("synchronize"),
        "mem_get_info": lambda *_: (_MEMORY, _MEMORY),
        "memory_reserved": lambda *_: 0,
        "memory_allocated": lambda *_: 0,
        "get_device_name": lambda *_: "Simulated GPU",
        "is_current_stream_capturing": lambda: machine.capture is not None,
        "current_stream": lambda *_: machine.stream or graphs.DEFAULT_STREAM,
        "set_sync_debug_mode": lambda *_: None,
        "stream": lambda stream: machine.setting(stream=stream),
        "Stream": graphs.Stream,
        "CUDAGraph": graphs.CUDAGraph,
        "graph": graphs.capture,
    }
