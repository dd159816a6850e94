"""The kernels that are not torch's, which run in their CPU form on the simulated device's memory."""

import contextlib
import functools
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from scoutrl.core.kernels import cuda
from scoutrl.core.kernels.program import Program, row_stage
from scoutrl.envs.native import episodes, kernels

from .graphs import launch
from .machine import gpu_of, tensors_in, unsimulated


@contextlib.contextmanager
def cpu_kernels():
    with (
        mock.patch.object(kernels, "_cuda_launcher", _step_launcher),
        mock.patch.object(episodes.EpisodeKernel, "allocate", _episode_launcher),
        mock.patch.multiple(cuda, for_each=_for_each, can_launch=lambda device: True),
    ):
        yield


def _step_launcher(task, buffers):
    with unsimulated():
        run = kernels._cpu_launcher(task, buffers)
    return lambda mode: launch(lambda *_: run(mode), tree_leaves(buffers))


def _episode_launcher(self, count, genes, times):
    work, obs = self.buffers(count, genes, times)
    tensors = [*work, *obs]
    assert len(set(map(gpu_of, tensors))) == 1
    with unsimulated():
        program = self.cpu_program(work, obs)
    return work, lambda: launch(lambda *_: program(), tensors)


def _for_each(function, count, arguments, *sources):
    tensors = tensors_in(arguments)
    assert {gpu_of(each) for each in tensors} == {gpu_of(tensors[0])} != {None}
    assert all(each.is_contiguous() for each in tensors)
    numbers = [None if isinstance(each, torch.Tensor) else each for each in arguments]
    launch(functools.partial(_loop, row_stage(function, *sources), count, type(arguments), numbers), tensors)


def _loop(stage, count, kind, numbers, *tensors):
    """Backwards, since a GPU's threads run in no order."""
    arrays = (each.detach().numpy() for each in tensors)
    arguments = kind(*(next(arrays) if each is None else each for each in numbers))
    Program([[(stage.bind(np.arange(count)[::-1].copy(), arguments), 0, count)]])()
