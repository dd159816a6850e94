"""What Python sees: tagged tensors show as `cuda:N`, and `device=` arguments become tags."""

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .machine import (
    HostGenerator,
    HostTensor,
    device_name,
    gpu_index,
    gpu_of,
    machine,
    tag,
    tensors_in,
    unsimulated,
)

_DESCRIBING = {"__get__", "__set__", "dim", "size", "numel", "__len__", "stride", "is_contiguous"}
_FROM_DATA = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}
_INDEXING = {Tensor.__getitem__, Tensor.__setitem__}


def shown_device(tensor):
    is_inside_torch = machine.target is not None and not torch._C._is_torch_function_mode_enabled()
    gpu = None if is_inside_torch else gpu_of(tensor)
    return HostTensor.device.__get__(tensor) if gpu is None else torch.device("cuda", gpu)


class _GeneratorType(type(HostGenerator)):
    def __instancecheck__(cls, value):
        return isinstance(value, HostGenerator)


class Generator(HostGenerator, metaclass=_GeneratorType):
    """A GPU's generator has one more byte of state, so that the two kinds cannot load each other's."""

    def __new__(cls, device="cpu"):
        gpu = gpu_index(device)
        if gpu is None:
            return HostGenerator(device)
        self = HostGenerator.__new__(cls)
        machine.generators[self._cdata] = gpu, self
        return self

    def __init__(self, device="cpu"):
        pass

    @property
    def device(self):
        return torch.device("cuda", machine.generators[self._cdata][0])

    def get_state(self):
        with unsimulated():
            return torch.cat([HostGenerator.get_state(self), torch.zeros(1, dtype=torch.uint8)])

    def set_state(self, state):
        with unsimulated():
            if gpu_of(state) is not None or len(state) != len(HostGenerator.get_state(self)) + 1:
                raise RuntimeError("RNG state is wrong size, or not a CPU ByteTensor")
            return HostGenerator.set_state(self, state[:-1].clone())

    def __reduce__(self):
        return _rebuild_generator, (self.device, self.get_state())


def _rebuild_generator(device, state):
    return Generator(device).set_state(state)


class Functions(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if name in _DESCRIBING or func is torch._C._nn._parse_to or func is torch.device:
            return func(*args, **kwargs)
        if func is Tensor.to:
            return _to(*args, **kwargs)
        if func is Tensor.cuda:
            return _move(args[0], gpu_index((*args[1:], kwargs.get("device") or "cuda")[0]))
        if func is Tensor.cpu:
            return _move(args[0], None)
        if func is Tensor.type_as:
            return _move(args[0], gpu_of(args[1]), args[1].dtype)

        places = map(gpu_of, tensors_in([*args, *kwargs.values()]))
        gpu = next((place for place in places if place is not None), None)
        if gpu is not None:
            if name in ("numpy", "__array__") and not kwargs.get("force"):
                raise TypeError(f"can't convert cuda:{gpu} device type tensor to numpy.")
            if name in ("numpy", "tolist", "__repr__", "__format__"):
                return func(_move(args[0].detach(), None), *args[1:], **kwargs)
            if name == "__deepcopy__":
                with unsimulated():
                    return tag(func(*args, **kwargs), gpu)
            if name in ("__reduce_ex__", "untyped_storage", "_typed_storage"):
                with unsimulated():
                    return func(*args, **kwargs)

        is_named = str(kwargs.get("device")).startswith(("cpu", "cuda"))
        if is_named:
            gpu, kwargs["device"] = gpu_index(kwargs["device"]), "cpu"
        if func in _FROM_DATA:
            return _from_data(func, args, kwargs, gpu, is_named)
        if func in _INDEXING and gpu_of(args[0]) is not None:
            keys = args[1] if isinstance(args[1], tuple) else (args[1],)
            if any(isinstance(key, list | np.ndarray | range) for key in keys):
                machine.meet_host("indexing with a list copies it from the host")
        # torch wraps Python's numbers in tensors. The target gives those, and scratch tensors, a device.
        before = machine.target, machine.is_target_named
        machine.target, machine.is_target_named = gpu, is_named
        try:
            return func(*args, **kwargs)
        finally:
            machine.target, machine.is_target_named = before


def _to(tensor, *args, copy=False, **kwargs):
    if args and isinstance(args[0], Tensor):
        return _move(tensor, gpu_of(args[0]), args[0].dtype, copy)
    device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
    if device is not None and device.type not in ("cpu", "cuda"):
        return HostTensor.to(tensor, *args, **kwargs)
    gpu = gpu_of(tensor) if device is None else gpu_index(device)
    return _move(tensor, gpu, dtype, copy, memory_format or torch.preserve_format)


def _from_data(func, args, kwargs, gpu, is_named):
    is_method = func is Tensor.new_tensor
    data = args[is_method] if len(args) > is_method else kwargs["data"]
    if isinstance(data, Tensor):
        copy = is_method or func is torch.tensor
        dtype = kwargs.get("dtype") or (args[0].dtype if is_method else None)
        return _move(data.detach() if copy else data, gpu, dtype, copy)
    if any(gpu_of(tensor) is not None for tensor in tensors_in(data)):
        machine.meet_host("a tensor from a list of device tensors")
    with unsimulated():
        result = func(*args, **kwargs)
    return _move(result, gpu if is_named or is_method else None)


def _move(tensor, gpu, dtype=None, copy=False, memory_format=torch.preserve_format):
    source, dtype = gpu_of(tensor), dtype or tensor.dtype
    if source == gpu:
        return HostTensor.to(tensor, dtype=dtype, copy=copy, memory_format=memory_format)
    machine.meet_host(f"a copy from {device_name(source)} to {device_name(gpu)}")
    if tensor.requires_grad and torch.is_grad_enabled():
        return _Transfer.apply(tensor, gpu).to(dtype)
    with unsimulated():
        return tag(HostTensor.to(tensor, dtype=dtype, copy=True, memory_format=memory_format), gpu)


class _Transfer(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, gpu):
        ctx.source = gpu_of(tensor)
        with unsimulated():
            return tag(tensor.clone(), gpu)

    @staticmethod
    def backward(ctx, gradient):
        with unsimulated():
            return tag(gradient.clone(), ctx.source), None
