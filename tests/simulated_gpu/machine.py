"""The state of the simulated machine, and the tags that put tensors on its GPUs."""

import contextlib

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

# The simulator replaces these names, or hides what they show.
HostGenerator, HostTensor = torch.Generator, torch._C.TensorBase


class Machine:
    def __init__(self):
        self.generators = {}
        """For the C++ address of each GPU's generator: its GPU, and itself, to keep that address taken."""
        self.reset()

    def reset(self):
        self.current, self.stream = 0, None
        self.capture = None
        """The graph that is being recorded."""
        self.target = None
        """The GPU of whatever factories make within the current torch function."""
        self.is_target_named = False
        """Whether that function was given `device=`."""
        self.kernels = self.replays = self.syncs = 0
        """What has run. An operation of torch counts as one kernel; `syncs` are the calls of `meet_host`."""

    @contextlib.contextmanager
    def setting(self, **values):
        before = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(before)

    def meet_host(self, what):
        """Waiting for the GPU, or copying to or from it. A capture allows neither."""
        if self.capture is not None:
            raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({what})")
        self.syncs += 1


machine = Machine()


@contextlib.contextmanager
def unsimulated():
    """Within this, every tensor is the CPU tensor that it really is."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        return HostTensor.untyped_storage(tensor)


def gpu_of(tensor):
    """The index of the tensor's GPU; None on the host."""
    try:
        return getattr(storage_of(tensor), "gpu", None)
    except (NotImplementedError, RuntimeError):  # sparse and functorch tensors have no storage
        return None


def tag(tensor, gpu):
    storage_of(tensor).gpu = gpu
    return tensor


def gpu_index(device):
    """None for any device but a GPU."""
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type != "cuda":
        return None
    return machine.current if device.index is None else device.index


def device_name(gpu):
    return "cpu" if gpu is None else f"cuda:{gpu}"


def tensors_in(tree):
    if isinstance(tree, Tensor):
        return [tree]
    found = []
    for value in tree if isinstance(tree, list | tuple) else ():
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found
