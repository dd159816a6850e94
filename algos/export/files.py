"""Writing a policy as a file that runs without this library."""

import contextlib
import copy
import importlib.util
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from ...core.errors import ConfigError, missing_extra
from ...core.files import PathLike, atomic_write
from ...core.policy import Policy
from ...core.policy.controller import Controller
from ...core.settings import checked
from .check import Arrays, Mismatch, check_export
from .graph import PolicyGraph, input_ports

SUFFIXES = {"onnx": ".onnx", "torch": ".pt2"}
_TRACED_ROWS = 2  # torch would take a batch of 1 for a constant


def takes_float64(file: Path, float64: bool | None) -> bool:
    """What a `float64=` argument means for this file."""
    return file.suffix != SUFFIXES["onnx"] if float64 is None else checked("float64", float64, bool)


def export_policy(
    policy: Policy, path: PathLike, *, deterministic: bool | None = None, float64: bool | None = None
) -> Path:
    """Write `policy` as ONNX if `path` ends in .onnx, or as a `torch.export` program if it ends in .pt2.

    Raw observations go in and the environment's actions come out, with memory and stacked frames as explicit
    state. Nothing is written unless the result acts like `policy.act`.

    Args:
        deterministic: Greedy or sampled actions; by default, what the policy prefers.
        float64: Whether float64 observations are taken as they are, or as float32. By default ONNX takes
            float32, which is all that many runtimes have.
    """
    file = Path(path).expanduser()
    if not isinstance(policy, Policy):
        raise ConfigError(f"export_policy takes a policy, such as agent.policy; got {type(policy).__name__}.")
    if isinstance(getattr(policy, "base", None), Controller):
        raise ConfigError("This policy corrects a Python controller, which an export cannot hold.")
    if file.suffix not in SUFFIXES.values():
        raise ConfigError(f"An export's name must end in .onnx or, for torch.export, in .pt2; got {file}.")
    is_onnx = file.suffix == SUFFIXES["onnx"]
    if is_onnx and not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise missing_extra("Exporting to ONNX", "onnx")
    checked("deterministic", deterministic, bool | None)
    if not all(weights.isfinite().all() for weights in policy.parameters()):
        raise ConfigError("The policy has weights that are not finite, so it cannot be exported.")
    # A copy, because the original may be on a GPU, in training or in the middle of an episode.
    frozen = copy.deepcopy(policy).cpu().requires_grad_(False)
    graph = PolicyGraph(frozen, policy.is_greedy(deterministic), takes_float64(file, float64))
    try:
        with _quiet(), torch.random.fork_rng(devices=[]):
            contents, run = (_to_onnx if is_onnx else _to_program)(graph)
            check_export(graph, run)
    except Mismatch as error:
        is_rounded = graph.inputs != input_ports(policy, float64=True)
        hint = " Its observations may need more digits than float32 has: try float64=true." * is_rounded
        raise Mismatch(f"{file} was not written, since it differs from policy.act: {error}.{hint}") from None
    except Exception as error:  # tracers and runtimes have no common class of error
        raise ConfigError(f"{file} was not written: {_explain(error, policy, is_onnx)}") from error
    with atomic_write(file) as stream:
        stream.write(contents)
    return file


def _trace(graph: PolicyGraph) -> torch.export.ExportedProgram:
    example = {
        port.name: torch.from_numpy(np.zeros((_TRACED_ROWS, *port.shape), port.dtype))
        for port in graph.inputs
    }
    batch = {0: torch.export.Dim("batch", min=1)}
    return torch.export.export(
        graph, (example,), dynamic_shapes=(dict.fromkeys(example, batch),), strict=False
    )


def _to_program(graph: PolicyGraph) -> tuple[bytes, Callable[[Arrays], Arrays]]:
    program, contents = _trace(graph), io.BytesIO()
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it would give away the paths on this machine
    torch.export.save(program, contents)
    module = program.module()  # not read back from `contents`, because torch.export.load unpickles

    def run(inputs: Arrays) -> Arrays:
        outputs = module({port.name: torch.tensor(inputs[port.name]) for port in graph.inputs})
        return {name: values.numpy() for name, values in outputs.items()}

    return contents.getvalue(), run


def _to_onnx(graph: PolicyGraph) -> tuple[bytes, Callable[[Arrays], Arrays]]:
    import onnxruntime

    inputs, outputs = ([port.name for port in ports] for ports in (graph.inputs, graph.outputs))
    program = torch.onnx.export(
        _trace(graph), input_names=inputs, output_names=outputs, dynamo=True, verbose=False
    )
    assert program is not None
    model = program.model_proto
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    model.graph.ClearField("value_info")  # its shapes use the tracer's name for the batch axis
    for part in (model.graph, *model.graph.node):
        part.ClearField("metadata_props")  # stack traces, with the paths on this machine
    contents: bytes = model.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # failures are raised too
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(contents, options, providers=["CPUExecutionProvider"])
    return contents, lambda arrays: dict(zip(outputs, session.run(outputs, arrays), strict=True))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn, log and print about their own internals, which a user can do nothing about."""
    disabled, sink = logging.root.manager.disable, io.StringIO()
    logging.disable()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(sink),
            contextlib.redirect_stderr(sink),
        ):
            yield
    finally:
        logging.disable(disabled)


def _explain(error: BaseException, policy: Policy, is_onnx: bool) -> str:
    while error.__cause__ is not None:  # the outer layers only ask for a bug report
        error = error.__cause__
    reason = str(error).strip().partition("\n")[0][:300].rstrip(".")
    text = f"the policy cannot be exported ({type(error).__name__}: {reason})."
    if policy.spec.encoder == "custom":
        text += " Your encoder must use only torch operations, and not branch on values or on the batch size."
    return text + " A .pt2 file (format=torch) supports more operations than ONNX." * is_onnx
