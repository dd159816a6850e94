"""Running a function as a CUDA graph."""

import contextlib
import gc
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import torch

Result = TypeVar("Result")
_graphs: "weakref.WeakSet[Graphed[Any]]" = weakref.WeakSet()


def release_graphs() -> None:
    """Call this after replacing a tensor that a graph may read: a recording would go on using the old one."""
    for graph in _graphs:
        graph.release()


class Graphed(Generic[Result]):
    """Calls `function`; on a GPU, from the second call on, by replaying a recording of its kernels.

    The function must keep all its state in tensors that it updates in place, use fixed shapes, read
    nothing back to the host, and draw only from `generators`. The first call runs eagerly, as real work,
    and lets lazy allocation and compilation happen. A result is overwritten by the next call.
    """

    def __init__(
        self,
        function: Callable[[], Result],
        device: torch.device,
        *,
        generators: Iterable[torch.Generator] = (),
        enabled: bool = True,
    ) -> None:
        self.function, self.device, self.enabled = function, device, enabled
        self._generators = [generator for generator in generators if generator.device.type == "cuda"]
        self._stream: torch.cuda.Stream | None = None
        self._recording: tuple[torch.cuda.CUDAGraph, Result] | None = None
        _graphs.add(self)

    def __call__(self) -> Result:
        if self.device.type != "cuda":
            return self.function()
        with torch.cuda.device(self.device), _tensor_cores():
            if not self.enabled:
                return self.function()
            if self._stream is None:
                return self._warm_up()
            graph, result = self._recording or self._record()
            graph.replay()
            return result

    def release(self) -> None:
        """Free the recording and its memory. Later calls make a new one."""
        self._stream = self._recording = None

    def _warm_up(self) -> Result:
        # On the stream that will record, so that cuBLAS has its workspace there beforehand.
        self._stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            result = self.function()
        torch.cuda.synchronize()
        return result

    def _record(self) -> tuple[torch.cuda.CUDAGraph, Result]:
        graph = torch.cuda.CUDAGraph()
        for generator in self._generators:
            graph.register_generator_state(generator)
        with _no_garbage_collection(), torch.cuda.graph(graph, stream=self._stream):
            self._recording = graph, self.function()
        return self._recording


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A dead agent's graph that is destroyed during a capture invalidates it (pytorch/pytorch#161037)."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _tensor_cores() -> Iterator[None]:
    """Multiply matrices in TF32, unless the user has chosen a precision."""
    matmul = torch.backends.cuda.matmul
    # From torch 2.9, reading `allow_tf32` raises once anyone has set its successor.
    name, unset, tf32 = (
        ("fp32_precision", "none", "tf32")
        if hasattr(matmul, "fp32_precision")
        else ("allow_tf32", False, True)
    )
    if getattr(matmul, name) != unset:
        yield
        return
    setattr(matmul, name, tf32)
    try:
        yield
    finally:
        setattr(matmul, name, unset)
