"""Code as language models write it gives Python's values. Each paragraph in bodies/ is one program."""

from pathlib import Path

import pytest

from .oracle import assert_agrees, function

# A body may return nested lists and arrays. Each number in them becomes a term.
SPREAD = """
def reward(s, action, prev, memory):
    values = [body(s, action, prev, memory)]
    for _ in range(4):
        values = [part for value in values for part in parts(value)]
    return {str(at): value for at, value in enumerate(values)}

def parts(value):
    is_array = isinstance(value, (np.ndarray, torch.Tensor)) and value.ndim > 0
    return value if is_array or isinstance(value, (list, tuple)) else [value]
"""
BODIES = {
    f"{file.stem}-{number}": body.strip()
    for file in sorted(Path(__file__).with_name("bodies").glob("*.txt"))
    for number, body in enumerate(file.read_text().split("\n\n"))
}


# Aliases are resolved before any kernel runs, so one set of kernels is enough for them.
CASES = [(name, "numpy") for name in BODIES] + [(name, "torch") for name in BODIES if "aliases" not in name]


@pytest.mark.parametrize(("name", "kernels"), CASES, indirect=["kernels"])
def test_a_body_gives_what_python_gives(name, kernels):
    source = function(BODIES[name]).replace("def reward", "def body") + SPREAD
    assert_agrees(source, steps=8 if "memory" in BODIES[name] else 1, tolerance=1e-6, may_raise=True)
