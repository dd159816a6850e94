"""Checking, without a GPU, that code can be held in a CUDA graph.

Meta tensors have shapes and no values, so reading one back, or letting one decide a shape, raises.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from scoutrl.algos import agent as agent_module
from scoutrl.core.graphs import Graphed
from scoutrl.envs import make
from scoutrl.envs.native import driver


class Recording(TorchDispatchMode):
    """What a graph would hold: each operation, its constants, and which earlier memory it touches."""

    def __init__(self):
        super().__init__()
        self.operations, self.made, self.alive = [], {}, []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        inputs = [self.describe(value, operation) for value in tree_leaves((args, kwargs))]
        self.operations.append((operation, inputs))
        result = operation(*args, **(kwargs or {}))
        for value in tree_leaves(result):
            if isinstance(value, torch.Tensor):
                self.alive.append(value)
                self.made.setdefault(value.untyped_storage()._cdata, len(self.made))
        return result

    def describe(self, value, operation):
        if not isinstance(value, torch.Tensor):
            return None if isinstance(value, torch.Generator) else value
        assert value.is_meta, f"{operation} uses a tensor on the host"
        self.alive.append(value)
        address = value.untyped_storage()._cdata
        return self.made.setdefault(address, f"held at {address}"), value.shape, value.storage_offset()


def meta_env(name, monkeypatch):
    """A native environment on the meta device. Its kernel, which other tests compile, is not launched."""
    task = make(name).task
    monkeypatch.setattr(driver, "launcher", lambda task, buffers: lambda mode: None)
    monkeypatch.setattr(agent_module, "make_generator", lambda seed, device: torch.Generator())
    monkeypatch.setattr(torch.Tensor, "numpy", lambda tensor: None)
    env = driver.NativeEnv(task, num_envs=4, device="meta")
    env.capturable = True
    return env


def assert_capturable(agent, monkeypatch):
    """Each graphed function does exactly the same at every call after the first. Returns their number."""
    recordings = {}

    def record(graphed):
        assert graphed.enabled
        if graphed not in recordings:
            recordings[graphed] = []
            return graphed.function()
        with Recording() as recording:
            result = graphed.function()
        recordings[graphed].append(recording)
        return result

    monkeypatch.setattr(Graphed, "__call__", record)
    monkeypatch.setattr(agent.collector, "check", lambda: None)
    for progress in (0.0, 0.3, 0.6):
        agent.iterate(progress)
    for first, *later in recordings.values():
        assert later
        for recording in later:
            assert recording.operations == first.operations
    return len(recordings)
