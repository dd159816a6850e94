"""Saying why a term is not finite for one environment."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from .limits import ProgramError
from .node import Fault, Node
from .plan import Plan, needed_for

_MOST_INPUTS, _MOST_NUMBERS = 6, 8
_DIVISION = ("a division by zero", "Add a small number to the divisor, as in x / (y + 1e-6).")
_LOGARITHM = ("the logarithm of a number that is not positive", "Use log(max(x, 1e-6)).")
_CAUSES = {
    **dict.fromkeys(("div", "floor_divide", "remainder", "fmod", "reciprocal"), _DIVISION),
    **dict.fromkeys(("log", "log2", "log10", "log1p"), _LOGARITHM),
    **dict.fromkeys(("asin", "acos", "atanh"), ("a value outside -1 to 1", "Use np.clip(x, -0.999, 0.999).")),
    "acosh": ("a value below 1", "Use max(x, 1)."),
    "sqrt": ("the square root of a negative number", "Use sqrt(max(x, 0))."),
    "pow": ("a power that is undefined or too large", "Keep its base positive and small."),
    "constant": ("a fixed value that is infinite or undefined", "Use a finite number."),
    "input": ("an input that is not finite", "Guard it with np.isfinite, and keep `memory` finite."),
}
_OVERFLOW = ("a number that is too large", "Limit it with np.clip.")


def diagnose(
    name: str, term: Node, faults: Sequence[Fault], inputs: Mapping[Node, Tensor], device: torch.device
) -> ProgramError:
    """`inputs` hold the one environment, with a batch of 1."""
    plan = Plan([term, *(fault.mask for fault in faults)], keep_all=True)
    values = dict(zip(plan.nodes, plan.run([inputs[node] for node in plan.inputs], device), strict=True))
    for fault in faults:
        if values[fault.mask].item() and fault.op:
            return _not_finite(name, math.nan, _when(fault.mask, values), fault.op, fault.line)
        if values[fault.mask].item():
            return ProgramError(
                f"{fault.problem} It happened{_when(fault.mask, values) or ' in a step'}.", fault.line
            )
    origin = term
    while earlier := next(
        (arg for arg in _sources(origin, values) if not values[arg].isfinite().all()), None
    ):
        origin = earlier
    value = values[term].float().item()  # a term is returned as float32, which it may be too large for
    op = origin.op if not values[origin].isfinite().all() else ""
    return _not_finite(name, value, _when(origin, values), op, origin.line)


def _not_finite(name: str, value: float, when: str, op: str, line: int) -> ProgramError:
    cause, fix = _CAUSES.get(op, _OVERFLOW)
    return ProgramError(f"the term `{name}` is not finite ({value}){when}, because of {cause}. {fix}", line)


def _sources(node: Node, values: Mapping[Node, Tensor]) -> Sequence[Node]:
    if node.op == "where" and not node.args[0].shape:
        return [node.args[1 if values[node.args[0]].item() else 2]]
    return node.args


def _when(node: Node, values: Mapping[Node, Tensor]) -> str:
    shown = []
    for each in needed_for([node]):
        if each.op == "input" and each.params[0] != "memory":
            numbers = [f"{number:.6g}" for number in values[each].flatten()[:_MOST_NUMBERS].tolist()]
            listed = ", ".join(numbers + ["..."] * (each.size > _MOST_NUMBERS))
            label = "action" if each.params[0] == "action" else ".".join(each.params)
            shown.append(f"{label} = [{listed}]" if each.shape else f"{label} = {listed}")
    return f" when {', '.join(shown[:_MOST_INPUTS])}" if shown else ""
