"""The native tasks' kernels, which run in their CPU form on the simulated device's memory."""

import contextlib
import functools
from unittest import mock

import numba
from torch.utils._pytree import tree_leaves

from scoutrl.envs.native import episodes, kernels

from .graphs import launch
from .machine import gpu_of, unsimulated


@contextlib.contextmanager
def cpu_kernels():
    with (
        mock.patch.object(kernels, "_cuda_launcher", _step_launcher),
        mock.patch.object(episodes.EpisodeKernel, "allocate", _episode_launcher),
    ):
        yield


def _step_launcher(task, buffers, limit):
    with unsimulated():
        run = kernels._cpu_launcher(task, buffers, limit)
    return lambda mode: launch(functools.partial(run, mode), tree_leaves(buffers))


def _episode_launcher(self, count, genes, times):
    work, obs = self.buffers(count, genes, times)
    tensors = [*work, *obs]
    assert len(set(map(gpu_of, tensors))) == 1
    with unsimulated():
        arguments = self.arguments(work, obs, lambda tensor: tensor.numpy())
    loop = episodes._cpu_loop(*self.functions(), self.task.sources)
    compiled = loop.compile(tuple(map(numba.typeof, arguments)))
    return work, lambda: launch(functools.partial(compiled, *arguments), tensors)
