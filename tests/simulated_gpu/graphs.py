"""CUDA graphs. A capture records operations and undoes them; a replay repeats them on the same memory."""

import collections
import contextlib
import itertools

import torch
from torch import Tensor

from .machine import HostGenerator, gpu_of, machine, storage_of, tensors_in, unsimulated


class Stream:
    _handles = itertools.count()

    def __init__(self, *_, **__):
        self.cuda_stream, self.device = next(self._handles), torch.device("cuda", machine.current)

    def wait_stream(self, other):
        pass

    def synchronize(self):
        machine.meet_host("synchronize")


DEFAULT_STREAM = Stream()


class CUDAGraph:
    """Storages are known by their C++ address."""

    def __init__(self):
        self.is_valid = True
        self._kernels, self._generators = [], set()
        self._own, self._aliases = {}, {}
        self._borrowed = collections.Counter()  # the number of aliases of each storage that others own
        self._contents_before, self._draws_before = {}, {}

    def __del__(self):
        if machine is not None and machine.capture is not None and self._kernels:  # pytorch/pytorch#161037
            machine.capture.is_valid = False

    def register_generator_state(self, generator):
        self._generators.add(generator._cdata)

    def will_draw_from(self, generator):
        if generator is not None and generator._cdata not in self._generators:
            raise RuntimeError("Attempt to increase offset for a CUDA generator not in capture mode.")
        generator = generator or torch.default_generator
        self._draws_before.setdefault(generator._cdata, (generator, HostGenerator.get_state(generator)))

    def will_write(self, tensors):
        for storage in map(storage_of, tensors):
            if storage._cdata not in self._own and storage._cdata not in self._contents_before:
                self._contents_before[storage._cdata] = storage, _bytes(storage).clone()

    def record(self, kernel, args, kwargs, inputs, outputs):
        """`kernel` is None for an operation that only allocates."""
        known = {storage_of(tensor)._cdata for tensor in inputs}
        made = []
        for position, tensor in enumerate(outputs):
            if (storage := storage_of(tensor))._cdata not in known:
                self._own[storage._cdata] = storage
                made.append((position, self._freeze(tensor)))
        if kernel is not None:
            frozen = {key: self._freeze(value) for key, value in kwargs.items()}
            self._kernels.append((kernel, self._freeze(args), frozen, made))

    def undo(self):
        """A real capture computes nothing: put everything back, and spoil what it seemed to produce."""
        with unsimulated():
            for storage, contents in self._contents_before.values():
                _bytes(storage).copy_(contents)
            for storage in self._own.values():
                _bytes(storage).fill_(255)  # NaN, or -1
            for generator, state in self._draws_before.values():
                HostGenerator.set_state(generator, state)
        self._contents_before = {}

    def replay(self):
        if machine.capture is not None:
            machine.meet_host("a replay within a capture")
        for storage, aliases in self._borrowed.items():
            if torch._C._storage_Use_Count(storage._cdata) <= aliases + 1:
                raise RuntimeError("The graph uses memory that has been freed since its capture")
        machine.kernels += len(self._kernels)
        machine.replays += 1
        with unsimulated(), torch.inference_mode():
            for kernel, args, kwargs, made in self._kernels:
                outputs = tensors_in(kernel(*args, **kwargs))
                for position, target in made:
                    target.copy_(outputs[position])

    def _freeze(self, value):
        """What a kernel's argument is: an address and a shape, or for a host scalar, its value now."""
        if isinstance(value, list | tuple):
            return [self._freeze(each) for each in value]
        if not isinstance(value, Tensor):
            return value
        if gpu_of(value) is None:
            return value.detach().clone()
        storage, view = storage_of(value), (value.storage_offset(), value.shape, value.stride())
        key = storage._cdata, view, value.dtype
        if key not in self._aliases:
            self._aliases[key] = torch.empty(0, dtype=value.dtype).set_(storage, *view)
            if storage._cdata not in self._own:
                self._borrowed[storage] += 1
        return self._aliases[key]


@contextlib.contextmanager
def capture(graph, pool=None, stream=None, **_):
    machine.meet_host("a capture within a capture")
    try:
        with machine.setting(capture=graph, stream=stream or Stream()):
            yield
    finally:
        graph.undo()
    if not graph.is_valid:
        raise RuntimeError("CUDA error: the capture was invalidated, because another graph was destroyed")


def launch(function, tensors):
    """Run a kernel that is not torch's, and that is given `tensors` and may read and write any of them."""
    with unsimulated():
        if machine.capture is not None:
            machine.capture.will_write(tensors)
            machine.capture.record(function, tensors, {}, tensors, [])
        else:
            machine.kernels += 1
        function(*tensors)


def _bytes(storage):
    return torch.empty(0, dtype=torch.uint8).set_(storage)
