"""Many calls of kernels as one call from Python: what a CUDA graph is to a GPU.

A stage is a function `(start, stop, *arguments)` that works on a range of rows. Its arguments are bound once.
"""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from . import threads
from .cache import Source
from .jit import CFunction, cpu_kernel, named
from .pointers import address_of


class Stage:
    """A kernel for programs. It can neither allocate nor raise. `calls` are the C functions that it uses."""

    def __init__(
        self, function: Callable[..., None], *sources: Source, calls: Sequence[CFunction] = (), **options: Any
    ) -> None:
        self.kernel = cpu_kernel(function, *sources, _nrt=False, no_cpython_wrapper=True, **options)
        self._calls = calls
        self._addresses: dict[Any, int] = {}

    def bind(self, *arguments: Any) -> "Bound":
        """Arrays are not copied, so later calls see what is written to them."""
        kinds = tuple(map(numba.typeof, arguments))
        if kinds not in self._addresses:
            for each in self._calls:
                each.link()
            compiled = self.kernel.get_compile_result(types.void(types.int64, types.int64, *kinds))
            self._addresses[kinds] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        memory = np.empty(_most_words(arguments) + 1, np.int64)
        function = _store(address_of(memory), self._addresses[kinds], arguments)
        return Bound(function, address_of(memory), (memory, arguments))


@functools.cache
def row_stage(function: Callable[[int, Any], None], *sources: Source) -> Stage:
    """The CPU's form of `cuda.for_each`. Its arguments are the index of each row, and those of `function`."""

    def rows(start: int, stop: int, indices: np.ndarray, arguments: Any) -> None:
        for row in range(start, stop):
            function(indices[row], arguments)

    return Stage(named(rows, function), Path(inspect.getfile(function)), *sources)


class Bound(NamedTuple):
    function: int
    arguments: int
    kept_alive: Any


Call: TypeAlias = tuple[Bound, int, int]
"""A bound stage, and the start and the end of its rows."""
Task: TypeAlias = Sequence[Call]
Phase: TypeAlias = Sequence[Task]


class Program:
    """Phases run in order, the tasks of a phase on any threads, and the calls of a task in order."""

    def __init__(self, *phases: Phase) -> None:
        phases = tuple(phase for phase in phases if phase)
        tasks = [task for phase in phases for task in phase]
        self._stages = [call[0] for task in tasks for call in task]
        rows = [(each.function, each.arguments, start, stop) for task in tasks for each, start, stop in task]
        self._calls = np.array(rows, np.int64)
        self._tasks = address_of(self._calls) + 8 * threads.CALL_SIZE * np.cumsum([0, *map(len, tasks)])
        self._phases = address_of(self._tasks) + 8 * np.cumsum([0, *map(len, phases)])
        self._arguments = address_of(self._phases), len(phases), max(map(len, phases), default=0)

    def __call__(self) -> None:
        threads.run(*self._arguments)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A copy of a compiled program would work on the original's memory.")


def even_parts(start: int, stop: int, count: int) -> Iterator[tuple[int, int]]:
    return itertools.pairwise(start + (stop - start) * part // count for part in range(count + 1))


def _most_words(value: Any) -> int:
    """numba describes an array by five words, its shape and its strides."""
    if isinstance(value, tuple):
        return 1 + sum(map(_most_words, value))
    return 5 + 2 * value.ndim if isinstance(value, np.ndarray) else 2


@intrinsic
def _store_for_call(_: Any, memory: Any, stage: Any, arguments: Any) -> Any:
    """Writes the stage and its arguments to `memory`, and returns a function that calls the one on those."""
    kinds = [types.int64, types.int64, *arguments]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = cgutils.make_anonymous_struct(builder, values[1:])
        builder.store(stored, builder.inttoptr(values[0], stored.type.as_pointer()), align=8)

        caller = ir.Function(
            builder.module, threads.call_type(context), builder.module.get_unique_name("call")
        )
        caller.linkage = "internal"
        inner = ir.IRBuilder(caller.append_basic_block())
        address, start, stop = context.call_conv.get_arguments(caller)
        loaded = inner.load(inner.inttoptr(address, stored.type.as_pointer()), align=8)
        callee, bound = cgutils.unpack_tuple(inner, loaded, 2)
        callee = inner.inttoptr(callee, context.call_conv.get_function_type(types.none, kinds).as_pointer())
        given = [start, stop, *cgutils.unpack_tuple(inner, bound, len(arguments))]
        flat = context.get_arg_packer(kinds).as_arguments(inner, given)
        inner.ret(inner.call(callee, [*caller.args[:2], *flat]))
        return builder.ptrtoint(caller, ir.IntType(64))

    return types.int64(types.int64, types.int64, arguments), generate


def _store_source(memory: int, stage: int, arguments: tuple[Any, ...]) -> Any:
    return _store_for_call(memory, stage, arguments)


_store = cpu_kernel(_store_source, threads, _nrt=False)
