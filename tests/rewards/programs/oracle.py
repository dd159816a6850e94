"""Comparing a compiled program with plain Python, row by row. Only the tests ever run a program's text."""

import linecache
import math
import textwrap
import warnings

import numpy as np
import pytest
import torch

from scoutrl.rewards.programs import compile_reward

from .generator import FIELDS

ROWS = 12
HEADER = "def reward(s, action, prev, memory):\n"


class Row(dict):
    __getattr__ = dict.__getitem__


def function(body):
    return HEADER + textwrap.indent(body, "    ") + "\n"


def random_fields(generator):
    fields = {name: generator.integers(-8, 9, (ROWS, *shape)) / 4 for name, shape in FIELDS.items()}
    return fields | {"n": generator.integers(0, 3, ROWS).astype(float)}


def batched(fields):
    return {name: torch.tensor(values, dtype=torch.float32) for name, values in fields.items()}


def as_given(values):
    """A field as the manual describes it: a float, or a float64 array."""
    return values.copy() if values.ndim else float(values)


def in_python(source):
    namespace = {"__name__": "program", "np": np, "math": math, "torch": torch}
    name = f"<program {hash(source)}>"
    if "jit" in source:  # torch.jit.script reads the text of its function
        linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    with warnings.catch_warnings(action="ignore"):  # torch.jit.script is deprecated
        exec(compile(source, name, "exec"), namespace)
    return namespace["reward"]


def python_terms(reward, *arguments):
    """None if Python raises for these values."""
    try:
        with warnings.catch_warnings(action="ignore"):
            result = reward(*arguments)
    except (ArithmeticError, ValueError, RuntimeError):
        return None
    return {
        name: float(term)
        for name, term in (result if isinstance(result, dict) else {"reward": result}).items()
    }


def assert_agrees(source, seed=0, steps=3, tolerance=0.0, convert=as_given, may_raise=False):
    """Terms equal Python's, rounded to float32. With `may_raise`, they are NaN where Python raises."""
    program, reward = compile_reward(source, FIELDS, action_shape=(3,)), in_python(source)
    generator, compared = np.random.default_rng(seed), 0
    memory, memories, s = program.initial_memory(ROWS), [{} for _ in range(ROWS)], random_fields(generator)
    for step in range(steps):
        prev, s, action = s, random_fields(generator), random_fields(generator)["v"]
        terms = program.terms(batched(s), torch.tensor(action).float(), batched(prev), memory)
        terms = {name: values.tolist() for name, values in terms.items()}
        for row in range(ROWS):
            now, before = (Row({name: convert(each[name][row]) for name in FIELDS}) for each in (s, prev))
            expected = python_terms(reward, now, convert(action[row]), before, memories[row])
            place = f"step {step}, row {row}:\n{source}"
            if expected is None:
                assert may_raise and all(math.isnan(values[row]) for values in terms.values()), place
                memory[row], memories[row] = 0, {}
                continue
            compared += 1
            assert expected.keys() <= terms.keys(), source
            for name, values in terms.items():
                wanted = float(np.float32(expected.get(name, 0)))
                is_right = values[row] == pytest.approx(wanted, rel=tolerance, abs=tolerance, nan_ok=True)
                assert is_right, f"{name} is {values[row]} and not {wanted} in {place}"
    assert compared, source
