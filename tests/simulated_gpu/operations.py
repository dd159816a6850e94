"""What the device does: each operation passes its inputs' tag on, and refuses what CUDA refuses."""

import functools
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .machine import HostGenerator, device_name, gpu_of, machine, tag, tensors_in

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_SYNCHRONISING = {
    *("_local_scalar_dense", "equal", "is_nonzero", "allclose", "nonzero", "masked_select", "bincount"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive"),
    *("_linalg_check_errors", "_linalg_eigh", "_linalg_svd"),
}
_INDEXED = {"index", "index_put", "index_put_", "_index_put_impl_"}
_NO_KERNEL = {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided"}
_NO_INTEGERS = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot", "convolution"}
_TAKES_HOST_SCALARS = {"where", "fill", "masked_fill", "index_fill", "floor_divide", "rsub"}
_NO_HOST_SCALARS = {"clamp", "clamp_"}  # their CUDA kernels read every operand through a device pointer


class _Traits(NamedTuple):
    name: str
    written: list
    """The position and name of each argument that the operation writes to."""
    takes_host_scalars: bool
    is_view: bool
    is_like: bool
    """Whether it only borrows its input's shape, dtype or device."""


@functools.cache
def _traits(op):
    packet = op.overloadpacket
    name = packet.__name__
    written = [
        (position, argument.name)
        for position, argument in enumerate(op._schema.arguments)
        if argument.alias_info and argument.alias_info.is_write
    ]
    is_pointwise = any(torch.Tag.pointwise in getattr(packet, each).tags for each in packet.overloads())
    takes_scalars = is_pointwise or name in _TAKES_HOST_SCALARS or name.endswith("_")
    return _Traits(
        name,
        written,
        takes_host_scalars=takes_scalars and name not in _NO_HOST_SCALARS,
        is_view=op.is_view or name in ("set_", "_unsafe_view") or torch.Tag.inplace_view in op.tags,
        is_like=name.endswith("_like") or name.startswith("new_"),
    )


class Operations(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            if torch.is_inference_mode_enabled() and op.has_kernel_for_dispatch_key(_COMPOSITE):
                with self:  # without autograd, composites such as reshape and item arrive whole
                    return op._op_dk(_COMPOSITE, *args, **(kwargs or {}))
            return _run(op, args, kwargs or {})


def _run(op, args, kwargs):
    traits = _traits(op)
    if traits.name == "lift_fresh":
        result = op(*args, **kwargs)
        return tag(result, machine.target) if result.ndim and machine.target is not None else result
    if traits.is_view:
        return op(*args, **kwargs)

    values = [*args, *kwargs.values()]
    inputs = tensors_in(values)
    places = [gpu_of(tensor) for tensor in inputs]
    if not inputs or (traits.is_like and machine.is_target_named):
        gpu = machine.target
    else:
        gpu = next((place for place in places if place is not None), None)
    generator = next((value for value in values if isinstance(value, HostGenerator)), None)
    if generator is not None and (generator._cdata in machine.generators) != (gpu is not None):
        wanted, found = ("cpu", "cuda") if gpu is None else ("cuda", "cpu")
        raise RuntimeError(f"Expected a '{wanted}' device type for generator but found '{found}'")
    if gpu is None:
        return op(*args, **kwargs)
    if traits.name == "copy_" and places[0] != places[1]:
        machine.meet_host("a copy between devices")
        return op(*args, **kwargs)

    written = tensors_in([args[at] if at < len(args) else kwargs.get(key) for at, key in traits.written])
    if traits.name in _INDEXED:
        _check_indexing(op, *args[:3])
    elif not traits.is_like:
        _check_devices(op, inputs, places, written)
    if traits.name in _SYNCHRONISING or (traits.name == "repeat_interleave" and "output_size" not in kwargs):
        machine.meet_host(f"{op} reads from the device")
    if traits.name in _NO_INTEGERS and not (inputs[0].is_floating_point() or inputs[0].is_complex()):
        raise RuntimeError(f'"{traits.name}_cuda" not implemented for {inputs[0].dtype}')

    graph = machine.capture
    if graph is not None:
        if torch.Tag.nondeterministic_seeded in op.tags:
            graph.will_draw_from(generator)
        graph.will_write(written)
    result = op(*args, **kwargs)
    outputs = [tag(tensor, gpu) for tensor in tensors_in(result)]
    if graph is not None:
        graph.record(None if traits.name in _NO_KERNEL else op, args, kwargs, inputs, outputs)
    else:
        machine.kernels += traits.name not in _NO_KERNEL
    return result


def _check_devices(op, inputs, places, written):
    def is_allowed_on_host(tensor):
        is_written = any(tensor is each for each in written)
        return tensor.ndim == 0 and _traits(op).takes_host_scalars and not is_written

    on_host = [tensor for tensor, place in zip(inputs, places, strict=True) if place is None]
    if len(set(places) - {None}) > 1 or not all(map(is_allowed_on_host, on_host)):
        found = " and ".join(sorted(set(map(device_name, places))))
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {found} in {op}")


def _check_indexing(op, tensor, indices, value=None):
    indices = tensors_in(indices)
    if gpu_of(tensor) is None:
        raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
    if any(gpu_of(index) is None for index in indices):
        machine.meet_host("an index on the host")
    is_host_value = value is not None and gpu_of(value) is None
    if is_host_value and value.ndim:
        raise RuntimeError(f"Expected all tensors to be on the same device, but {op} has values on cpu")
    if any(index.dtype in (torch.bool, torch.uint8) for index in indices):
        if not (is_host_value and len(indices) == 1):  # that case becomes masked_fill_
            machine.meet_host("indexing with a mask")
    elif is_host_value:
        machine.meet_host("x[indices] = number copies the number from the host")
