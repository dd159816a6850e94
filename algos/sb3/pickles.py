"""Reading the numbers in a pickle without running it. Nothing that it names is imported or called."""

import pickletools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_IGNORED = ("PROTO", "FRAME", "READONLY_BUFFER")


@dataclass(eq=False)
class Call:
    """Stands for the object that a pickle would have made by a call."""

    function: Any
    arguments: Any
    state: Any = None
    items: dict[str, Any] = field(default_factory=dict)


def read_pickle(contents: bytes) -> Any:
    """Plain values as they are, with a `Call` for each object, and its name for each class or function."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    for code, argument, _ in pickletools.genops(contents):
        if code.name in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif code.name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif code.name == "MARK":
            marks.append(len(stack))
        elif code.name == "STOP":
            break
        elif code.name not in _IGNORED:
            takes = code.stack_before
            has_mark = pickletools.markobject in takes
            start = marks.pop() - takes.index(pickletools.markobject) if has_mark else len(stack) - len(takes)
            result = _result(code.name, argument, stack[start:])
            stack[start:] = [result] * len(code.stack_after)
    return stack[-1]


def _result(operation: str, argument: Any, operands: list[Any]) -> Any:
    if operation in ("REDUCE", "NEWOBJ", "NEWOBJ_EX"):
        return Call(operands[0], operands[1])
    if operation == "GLOBAL":
        return argument.rpartition(" ")[2]
    if operation == "STACK_GLOBAL":
        return operands[1]
    if operation == "EMPTY_DICT":
        return {}
    if "TUPLE" in operation or operation in ("EMPTY_LIST", "EMPTY_SET", "FROZENSET"):
        return operands
    if not operands:
        return _CONSTANTS.get(operation, argument)
    target, *values = operands
    if operation == "BUILD":
        target.state = values[0]
    elif operation in ("SETITEM", "SETITEMS"):
        as_dict(target).update(zip(values[::2], values[1::2], strict=True))
    elif operation in ("APPEND", "APPENDS") and isinstance(target, list):
        target.extend(values)
    return target


def as_dict(value: Any) -> dict[str, Any]:
    """The items of a `dict` or an `OrderedDict`."""
    return value.items if isinstance(value, Call) else value


def is_dict(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, Call) and value.function == "OrderedDict")


def as_array(value: Any) -> np.ndarray:
    """A Python number, or a NumPy array or scalar of numbers."""
    if isinstance(value, int | float):
        return np.array(value)
    if value.function == "_reconstruct":
        _, shape, dtype, is_fortran, contents = value.state
    elif value.function == "_frombuffer":
        contents, dtype, shape, order = value.arguments[:4]
        is_fortran = order == "F"
    elif value.function == "scalar":
        (dtype, contents), shape, is_fortran = value.arguments, (), False
    else:
        raise ValueError("this is no array")
    numbers = np.frombuffer(contents, dtype.state[1] + dtype.arguments[0])
    return numbers.reshape(shape, order="F" if is_fortran else "C")
