"""Compiling a task's CUDA kernels."""

from collections.abc import Callable
from typing import Any

from ...core.kernels.cuda import compile_for_cuda
from .task import FOLDER, Task
from .user_code import UserCode


def compile_task(function: Callable[..., None], task: Task, arguments: tuple[Any, ...]) -> Any:
    if task.is_built_in:
        return compile_for_cuda(function, arguments, FOLDER, *task.sources)
    code = UserCode(function, params=task.params)
    compiling = code.compiling(boundscheck=False)
    return compile_for_cuda(
        function, arguments, FOLDER, *task.sources, version=code.digest, compiling=compiling
    )
