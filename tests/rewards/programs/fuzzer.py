"""Feeds broken programs and replies to the compiler: `python fuzzer.py FIRST_SEED COUNT`.

Anything but a ProgramError ends it, and so does the operating system at a limit of time or memory.
"""

import contextlib
import keyword
import random
import re
import resource
import signal
import sys
from pathlib import Path

import torch
from generator import FIELDS, Generator

from scoutrl.core.transition import Transition
from scoutrl.rewards.programs import (
    ProgramError,
    compile_expression,
    compile_reward,
    extract_program,
    library,
)
from scoutrl.rewards.programs.containers import METHODS

SECONDS_FOR_ONE = 10  # of processor time, so a busy machine does not matter
MORE_BYTES = 2**30

VALUES = [
    *("s.a", "s.n", "s.v", "s.v", "s.m", "action", "s", "memory", "np", "reward", "abs", "float", "None"),
    *("0", "1", "-1", "2", "0.5", "True", "1e308", "1e999", "np.nan", "10**9", "-10**9", "9**9**9", "..."),
    *("'a'", "''", "b'a'", "1j", "[]", "()", "{}", "[1, 2]", "(2, 3)", "(0, -1)", "[s.a, s.v]", "[None]"),
    *(
        "{'a': s.a}",
        "{0: s.v}",
        "s.v > 0",
        "s.a > 0",
        "s.v[:0]",
        "np.ones((3, 0))",
        "np.ones(3) > 0",
        "[[1], [2]]",
    ),
    *("[t for t in s.v if t > 0]", "memory.get('k')", "(s.v if s.a else 'a')", "(lambda t: t)", "range(3)"),
    *(
        "[s.v, s.v]",
        "[('a', 1)]",
        "np.ones((2, 1, 3))",
        "(abs if s.a else min)",
        "{'a': 1 for t in s.v if t}",
    ),
]
WORDS = [
    *"()[]{},:.=*-@%<\\'\"#;\n\t\0\ud800é\f",
    *keyword.kwlist,
    *("**", "//", "==", "+=", ":=", "```", "~~~", "```python", "<think>", "</think>", "\n    ", "\n```\n"),
    *("def reward(", "(" * 300, "[" * 60, "-" * 300, "'''"),
]
KEYWORDS = ["axis", "dim", "keepdims", "dtype", "ord", "key", "default", "min", "ddof", "weights", "g", "x"]
OPERATORS = [*"+-*/%@&|^<", "//", "**", "<<", "==", "!=", "in", "is", "and", "or"]
FUNCTIONS = [f"{module}.{name}" for module, table in library.FUNCTIONS.items() for name in table]
ATTRIBUTES = [
    *library.FUNCTIONS["np"],
    *[name for table in METHODS.values() for name in table] * 8,
    *("to", "add_", "fill", "view", "size", "float", "remove", "sort", "index", "item", "copy_", "astype"),
    "tolist",
]


def expression(r, depth):
    if depth == 0:
        return r.choice(VALUES)

    def e():
        return f"({expression(r, r.randrange(depth))})"

    def arguments():
        named = [f"{r.choice(KEYWORDS)}={e()}"] * (r.random() < 0.25)
        return ", ".join([e() for _ in range(r.choice([0, 1, 1, 1, 2, 2, 3]))] + named)

    def index():
        return r.choice([e, e, lambda: f"{e()}:{e()}", lambda: f"::{e()}"])()

    return r.choice(
        [
            *[lambda: f"{r.choice(FUNCTIONS)}({arguments()})"] * 4,
            *[lambda: f"{r.choice(list(library.PREDEFINED))}({arguments()})"] * 2,
            *[lambda: f"{e()}.{r.choice(ATTRIBUTES)}({arguments()})"] * 2,
            lambda: f"{e()} {r.choice(OPERATORS)} {e()}",
            lambda: f"{e()}[{index()}{r.choice(['', ', ' + index()])}]",
            lambda: r.choice([f"[*{e()}]", f"{{{e()}: {e()}}}", f"{{**{e()}}}", f"~{e()}", f'f"{{{e()}}}"']),
        ]
    )()


def odd_program(r):
    def e():
        return expression(r, r.choice([0, 1, 1, 2]))

    last = r.choice(
        [
            *["return np.sum(x)"] * 4,
            "return x",
            f"x[{r.choice(VALUES)}] = {r.choice(VALUES)}\n    return np.sum(x)",
            f"x {r.choice(OPERATORS[:10])}= {e()}\n    return x",
            "memory['k'] = x\n    return len(memory)",
            "for a, *b in x:\n        return a\n    return 0",
        ]
    )
    return f"def reward(s, action, prev, memory):\n    x = {e()}\n    {last}\n"


def mutated(r, text):
    pieces = re.findall(r"\w+|\s+|.", text, re.DOTALL)
    for _ in range(r.choice([1, 1, 2, 5])):
        at = r.randrange(len(pieces))
        if r.random() < 0.5:
            at = r.choice([at for at, piece in enumerate(pieces) if piece.isalnum()] or [0])
            pieces[at] = r.choice([r.choice(VALUES), pieces[r.randrange(len(pieces))]])
        else:
            pieces[at] = r.choice(["", r.choice(WORDS), pieces[at] + r.choice(WORDS), pieces[at] * 1000])
    return "".join(pieces)


def attempt(seed, steps):
    r = random.Random(seed)
    if seed % 10 > 1:
        text = odd_program(r)
    else:
        text = Generator(seed).program() if seed % 100 < 2 else odd_program(r)
        text = mutated(r, f"Here:\n```python\n{text}print(reward(s))\n```\nDone." if seed % 10 else text)
    try:
        with contextlib.suppress(ProgramError):
            if seed % 50 == 9:
                compile_expression(mutated(r, expression(r, 2)), FIELDS)
            source = extract_program(text) if seed % 10 == 1 else text
            terms = compile_reward(source, FIELDS, action_shape=(3,)).dry_run(steps)
            assert all(term.shape == (2, 5) and term.dtype == torch.float32 for term in terms.values())
            return True
    except BaseException:
        print(f"Seed {seed}: {text[:2000]!a}", file=sys.stderr)
        raise
    return False


def example_steps():
    generator, never = torch.Generator().manual_seed(0), torch.zeros(2, 5, dtype=torch.bool)
    fields = {
        name: torch.randint(3, (2, 5, *shape), generator=generator).float() for name, shape in FIELDS.items()
    }
    parts = {"obs": None, "next_obs": None, "terminated": never, "truncated": never, "reward": never.float()}
    return Transition(**parts, action=fields["v"], fields=fields, next_fields=fields)


def main(first, count):
    steps, accepted = example_steps(), 0
    if (usage := Path("/proc/self/statm")).exists():
        most = int(usage.read_text().split()[0]) * resource.getpagesize() + MORE_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
    for seed in range(first, first + count):
        signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_ONE)
        accepted += attempt(seed, steps)
    print(accepted)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
