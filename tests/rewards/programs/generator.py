"""Random programs that are valid Python.

`Generator` varies the control flow, and `ObjectGenerator` adds shared objects and the types of numbers. Both
use only operations that are rounded as Python rounds them, so the results can be required to be equal.
"""

import random

FIELDS = {"a": (), "b": (), "n": (), "v": (3,), "m": (2, 3)}
_NAMES = ("x", "y", "z")


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counters, self.helpers, self.in_helper = [], [], False

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def key(self):
        return repr(self.pick("p", "q", "r"))

    def index(self):
        return self.pick("0", "-1", "2", "int(s.n)", "int(prev.n) - 3", *(f"{i} % 3" for i in self.counters))

    def atom(self):
        return self.pick(
            *_NAMES,
            *self.counters,
            *("s.a", "s['b']", "prev.a", "s.n", "K", "len(items)", "len(d)"),
            lambda: str(self.random.randint(-8, 8) / 4),
            lambda: f"{self.pick('s.v', 'action', 'w', 'TABLE')}[{self.index()}]",
            lambda: f"s.m[{self.pick('0', 'int(s.n) % 2')}, {self.index()}]",
            lambda: f"{self.pick('d', 'memory')}.get({self.key()}, 0.5)",
        )

    def vector(self, depth):
        if depth <= 0:
            return self.pick("s.v", "prev.v", "action", "w", "s.m[1]", "s.v[::-1]", "s.m.sum(axis=0)")
        v, e = (lambda: self.vector(depth - 1)), (lambda: self.number(depth - 1))
        return self.pick(
            lambda: f"({v()} {self.pick('+', '-')} {self.pick(v, e)})",
            lambda: f"np.array([{e()}, {e()}, {e()}], dtype=float)",
            lambda: f"np.where({v()} > {e()}, {v()}, {e()})",
            lambda: f"np.abs({v()})",
            lambda: f"({v()} if {self.condition(depth - 1)} else {v()})",
        )

    def number(self, depth):
        if depth <= 0:
            return self.atom()
        e, c, v = (lambda make=make: make(depth - 1) for make in (self.number, self.condition, self.vector))
        return self.pick(
            self.atom,
            lambda: f"({e()} {self.pick('+', '-')} {e()})",
            lambda: f"(math.floor({e()}) % 5 * {e()})",
            lambda: f"({e()} {self.pick('//', '%')} {self.pick('2', '-1.5', '(s.n + 1)')})",
            lambda: f"{self.pick('abs', '-', 'int', 'round', 'math.ceil', 'np.sign', 'float')}({e()})",
            lambda: f"{self.pick('min', 'max')}({e()}, {e()})",
            lambda: f"({e()} if {c()} else {e()})",
            lambda: f"({e()} {self.pick('and', 'or')} {e()})",
            lambda: f"float({c()})",
            lambda: f"(s.n / s.n if s.n else {e()})",
            lambda: f"{self.pick('np.sum', 'np.max', 'min', 'sum', 'np.argmin', 'np.median')}({v()})",
            lambda: f"np.dot({v()}, TABLE)",
            lambda: f"{v()}[int(s.n) % 2 : int(s.n) % 2 + 2].sum()",
            lambda: f"sum(t + {e()} for t in {self.pick('items', 's.v', 'd.values()')} if t > {e()})",
            lambda: f"max([t for t in items if {c()}], default={e()})",
            lambda: f"min(s.v, key=lambda t: abs(t - {e()}))",
            lambda: f"[{e()}, {e()}, {e()}][{self.index()}]",
            lambda: f"{{0: {e()}, 2: {e()}}}.get(int(s.n), {e()})",
            lambda: f"(memory[{(key := self.key())}] if {key} in memory else {e()})",
            lambda: f"({e()} if maybe is None else maybe)",
            *(
                lambda name=name: (
                    f"{name}(s, action, prev, memory, d, items, {e()}{self.pick('', ', y=1.5')})"
                )
                for name in self.helpers * 2
            ),
        )

    def condition(self, depth):
        e, c = (lambda: self.number(depth - 1)), (lambda: self.condition(depth - 1))
        simple = [
            lambda: f"{e()} {self.pick('<', '<=', '>', '>=', '==', '!=')} {e()}",
            lambda: f"s.{self.pick('a', 'b')} > 0",
            lambda: f"{e()} < {e()} <= {e()}",
            lambda: f"{self.key()} {self.pick('in', 'not in')} {self.pick('d', 'memory')}",
            lambda: self.pick(
                "stage == 'far'", "s.n in (0, 2)", "maybe is not None", "memory.get('stage') == 'near'"
            ),
        ]
        compound = [
            lambda: f"{c()} {self.pick('and', 'or')} {c()}",
            lambda: f"not {c()}",
            lambda: f"{self.pick('any', 'all')}(t > {self.atom()} for t in {self.pick('items', 's.v')})",
        ]
        return f"({self.pick(*simple, *(compound if depth > 0 else ()))})"

    def bounded(self):
        return f"max(-9, min(9, {self.number(2)}))"

    def result(self):
        if self.in_helper:
            return f"return {self.bounded()}"
        return "return " + self.pick(
            "d",
            "sum(d.values())",
            lambda: self.number(2),
            lambda: f"{{{self.key()}: {self.number(2)}, 'x': x}}",
        )

    def statement(self, depth):
        simple = [
            lambda: f"{self.pick(*_NAMES)} {self.pick('=', '+=', '-=')} {self.bounded()}",
            lambda: f"x, y = y, {self.bounded()}",
            lambda: f"x, *_, z = np.clip({self.vector(1)}, -9, 9)",
            lambda: f"w = np.clip({self.vector(1)}, -9, 9)",
            lambda: f"w[{self.index()}] = {self.bounded()}",
            lambda: f"{self.pick('d', 'memory')}[{self.key()}] = {self.bounded()}",
            lambda: f"memory.setdefault({(key := self.key())}, 1)\nmemory[{key}] += {self.bounded()}",
            lambda: f"{self.pick('d', 'memory')}.pop({self.key()}, None)",
            lambda: "w = np.clip(w + memory.get('w', 0), -9, 9)\nmemory['w'] = w.copy()",
            lambda: f"items.append({self.bounded()})",
            lambda: "stage = " + self.pick("memory.get('stage', 'far')", "'near'\nmemory['stage'] = stage"),
            lambda: f"maybe = {self.pick('None', self.bounded, lambda: f'memory.get({self.key()})')}",
        ]
        return self.pick(
            *simple,
            *[lambda: self.branch(depth)] * 5 * (depth > 0),
            *[lambda: self.loop(depth)] * 2 * (depth > 0),
        )

    def leave(self):
        return self.pick(self.result, *(("break", "continue") if self.counters else ()))

    def block(self, depth, may_leave=True):
        lines = [self.statement(depth - 1) for _ in range(self.random.randint(1, 2))]
        if may_leave and self.random.random() < 0.4:
            lines.append(self.leave())
        return "\n".join(lines).replace("\n", "\n    ").join(("    ", ""))

    def branch(self, depth):
        heads = [
            f"if {self.condition(1)}:",
            *[f"elif {self.condition(1)}:"] * self.pick(0, 0, 1),
            *["else:"] * self.pick(0, 1),
        ]
        return "\n".join(f"{head}\n{self.block(depth)}" for head in heads)

    def loop(self, depth):
        i = f"i{len(self.counters)}"
        head = self.pick(
            f"for {i} in range(3):",
            f"for {i}, z in enumerate(s.v):",
            f"for {i}, y in zip([2, 0], prev.v):",
            f"for {i}, x in enumerate([t for t in s.v if t > 0]):",
        )
        self.counters.append(i)
        body = self.block(depth, may_leave=False) + "\n    " + self.branch(depth - 1).replace("\n", "\n    ")
        self.counters.pop()
        return f"{head}\n{body}" + self.pick("", "", lambda: f"\nelse:\n{self.block(depth - 1)}")

    def function(self, header, start, count, depth):
        start += "\nz: float = 0.25\nw = s.v * 1\nstage, maybe = 'far', None"
        lines = [start, *(self.statement(depth) for _ in range(count)), self.result()]
        return f"def {header}:\n    " + "\n".join(lines).replace("\n", "\n    ") + "\n"

    def program(self):
        self.in_helper = True
        helper = self.function("helper(s, action, prev, memory, d, items, x, y=-0.5)", '"""Doc."""', 1, 1)
        # What is being looped over must not change its length, so the helper works on copies of these.
        helper = helper.replace('"""Doc."""', '"""Doc."""\n    d, items = dict(d), list(items)')
        self.in_helper, self.helpers = False, ["helper"]
        main = self.function(
            "reward(s, action, prev, memory)", "x, y = s.a, 1\nd = {'o': 1, 'p': 0.25}\nitems = []", 4, 2
        )
        return f"import math\nimport numpy as np\nK = 3 / 4\nTABLE = [1, -2, 2]\n{helper}{main}"


_OBJECTS = """x, y, z, h = s.a, 1, 0.25, 7
u, w, grid = s.v.copy(), np.zeros(3), s.m * 1
counts, flags, tensor = np.array([0, 1, 2]), s.v > 0, torch.tensor(action)
p, q, d, e = [0, 0.5, s.b], [1, 2, 3], {'p': 0, 'q': 0.5}, {'q': 1}"""
_HELPERS = """
def bump(values, at, amount):
    if amount > 0:
        values[at] += amount
        return values
    values[at] = amount
    return values.copy()

def halve(*arrays):
    for each in arrays:
        each *= 0.5

def pick(condition, first, second):
    if condition:
        return first
    return second

def digits(values):
    total = 0
    for value in values:
        total = 3 * total + float(value)
    return total
"""
_STARTS = {
    "u": "np.zeros(3)",
    "grid": "np.ones((2, 3))",
    "counts": "np.zeros(3, dtype=int)",
    "p": "[0] * 3",
    "d": "{}",
}


class ObjectGenerator(Generator):
    """Writes through aliases, views, arguments and `memory`, with numbers of every type, and tensors."""

    def index(self):
        return self.pick(
            "0", "-1", "int(s.n)", "int(prev.n) - 3", "h % 3", *(f"{i} % 3" for i in self.counters)
        )

    def array(self):
        """Three real numbers that can be written to."""
        return self.pick(
            *("u", "w", "u", "w", "s.v", "action", "u[::-1]", "grid[0]", "grid[h % 2]", "grid.T[:, 1]"),
            *("grid.reshape(-1)[::2]", "grid.ravel()[int(s.n) : int(s.n) + 3]", "grid.flatten()[1:4]"),
            *("np.asarray(w)", "np.array(w)", "u[[2, 0, 1]]", "tensor.numpy()"),
            lambda: f"memory.setdefault({self.pick('u1', 'u2')!r}, np.zeros(3))",
            lambda: f"pick({self.condition(0)}, {self.pick('u', 'grid[1]')}, {self.pick('w', 'w + 1')})",
        )

    def listed(self):
        return self.pick(
            "p",
            "q",
            "p[:]",
            "memory.setdefault('p1', [0, 0, 0])",
            lambda: f"(p if {self.condition(0)} else q)",
        )

    def table(self):
        return self.pick("d", "e", "memory.setdefault('d1', {})", lambda: f"pick({self.condition(0)}, d, e)")

    def mask(self):
        return self.pick(
            "flags",
            "(~flags)",
            "(u > 0)",
            "(counts % 2 == 0)",
            "(flags + (w > 0))",
            "(flags * (s.v < 1))",
            "(flags ^ (u < w))",
        )

    def whole(self, depth):
        if depth <= 0:
            return self.pick(
                "h",
                "int(s.n)",
                "int(s.a * 4)",
                "round(prev.a)",
                "math.floor(s.b)",
                "3",
                "-5",
                "int(counts[1])",
            )
        n = lambda: self.whole(depth - 1)  # noqa: E731
        return self.pick(
            lambda: f"({n()} {self.pick('+', '-', '&', '|', '^')} {n()})",
            lambda: f"({n()} {self.pick('//', '%')} {self.pick('3', '-7', '(int(s.n) + 1)')})",
            lambda: f"(({n()} * 73856093 + {n()}) % 1000003)",
            lambda: f"((({n()} % 1000 << 50) + {n()}) % 1009)",
            lambda: f"({n()} >> int(s.n))",
            lambda: f"(({n()} % 9 - 4) ** (h % 4))",
            lambda: f"(~{n()})",
            lambda: f"int(~{self.condition(0)} + ({self.condition(0)} + {self.condition(0)}))",
            lambda: f"int({self.pick('np.sum', 'sum', 'np.argmax')}({self.mask()}))",
            lambda: f"int((counts {self.pick('//', '%', '*', '&', '>>', '**')} 2)[{self.index()}])",
        )

    def number(self, depth):
        if depth <= 0:
            return self.pick(
                *("x", "y", "z", "s.a", "prev.b", "1", "0.75", "-1.5"),
                lambda: f"{self.pick('u', 'w', 'p', 'q', 'counts', 'grid[1]')}[{self.index()}]",
                lambda: f"{self.pick('d', 'e')}.get({self.key()}, 0)",
            )
        e = lambda: self.number(depth - 1)  # noqa: E731
        return self.pick(
            lambda: self.number(0),
            lambda: f"({self.whole(depth)} % 11)",
            lambda: f"({e()} {self.pick('+', '-')} {e()})",
            lambda: f"{self.pick('min', 'max')}({e()}, {e()})",
            lambda: f"({e()} if {self.condition(0)} else {e()})",
            lambda: f"{self.array()}[{self.index()}]",
            lambda: f"{self.array()}[{self.mask()}].sum()",
            lambda: f"(({e()} + 1e9) - 1e9)",
            lambda: f"round((1 - min(abs({e()}), 1 - 1e-9)) * 1e9) % 5",
            lambda: f"(np.array([{e()}, 1]) // 2 + np.full(2, {e()}))[0]",
            lambda: f"float({self.pick('tensor', 'u')}[:2].var()) // 0.25 % 3",
            lambda: f"float({self.pick('tensor[1:].median()', 'np.median(u[1:])')})",
            lambda: f"(torch.tensor({e()} * 1.0) + 2**24).item() - 2**24",
        )

    def condition(self, depth):
        simple = [
            "(s.a > 0)",
            "(s.b > 0)",
            "(s.v[0] > 0)",
            "(h % 2 == 0)",
            lambda: f"flags[{self.index()}]",
            lambda: f"({self.number(depth)} {self.pick('<', '>=', '==')} {self.number(0)})",
        ]
        return self.pick(
            *simple,
            *[lambda: f"({self.condition(0)} {self.pick('and', 'or')} {self.condition(0)})"] * (depth > 0),
        )

    def remember(self):
        kind = self.pick(*_STARTS)
        name = self.pick(*{"u": ("u", "w"), "p": ("p", "q"), "d": ("d", "e")}.get(kind, (kind,)))
        key = repr(kind + self.pick("1", "2"))
        return self.pick(
            f"memory[{key}] = {self.array() if kind == 'u' else name}",
            f"{name} = memory.setdefault({key}, {_STARTS[kind]})",
            f"{name} = memory.get({key}, {name})\nmemory[{key}] = {name}",
        )

    def statement(self, depth):
        e, a, change = (lambda: self.number(1)), self.array, lambda: self.pick("=", "+=", "-=")
        simple = [
            lambda: f"{self.pick(*_NAMES)} {change()} {e()}",
            lambda: f"h = {self.whole(2)} % 1000003",
            lambda: f"{self.pick('u', 'w')} {change()} {a()}",
            lambda: f"{self.pick('u', 'w')} = {a()}",
            lambda: (
                f"{a()}[{self.pick(self.index, self.mask, ':2', 'int(s.n):', '[0, 0, 2]')}] {change()} {e()}"
            ),
            lambda: f"bump({self.pick(a, self.listed)}, {self.index()}, {e()})[0] += 1",
            lambda: f"halve({a()}, {self.pick(a, 'grid', '*grid')})",
            lambda: f"for row in grid:\n    row[{self.index()}] {change()} {e()}",
            lambda: f"counts[{self.pick(self.index, self.mask)}] = {e()}",
            lambda: (
                f"counts {self.pick('+=', '^=', '-=')} {self.pick(self.mask, lambda: f'{self.whole(1)} % 5')}"
            ),
            lambda: f"flags {self.pick('=', '|=', '&=', '+=')} {self.mask()}",
            lambda: f"flags[{self.index()}] = {e()}",
            lambda: self.pick(
                f"tensor = torch.as_tensor({self.pick('grid[0]', 'w.copy()')})",
                "tensor.add_(1)",
                "part = tensor[0]\npart -= 1",
            ),
            lambda: f"{self.pick('p', 'q')} = {self.listed()}",
            lambda: f"{self.listed()}[{self.index()}] {change()} {e()}",
            lambda: f"queue = {self.listed()}\nqueue.append({e()})\nqueue.pop(0)",
            lambda: f"{self.pick('d', 'e')} = {self.table()}",
            lambda: f"{self.table()}[{self.key()}] = {e()}",
            lambda: f"{self.table()}.pop({self.key()}, None)",
            *[self.remember] * 4,
        ]
        return self.pick(
            *simple,
            *[lambda: self.branch(depth)] * 8 * (depth > 0),
            *[lambda: self.loop(depth)] * (depth > 0),
        )

    def result(self):
        names = {
            "x": "x + y + z",
            "h": "h",
            "grid": "digits(grid.ravel())",
            "d": "digits(d.values())",
            "e": "sum(e.values())",
        }
        names |= {
            name: f"digits({name})" for name in ("u", "w", "p", "q", "counts", "flags", "tensor", "s.v")
        }
        return "return {" + ", ".join(f"{name!r}: {value}" for name, value in names.items()) + "}"

    def leave(self):
        return self.pick("break", "continue") if self.counters else "pass"

    def program(self):
        lines = [_OBJECTS, *(self.statement(2) for _ in range(6)), self.result()]
        return (
            f"{_HELPERS}\ndef reward(s, action, prev, memory):\n    "
            + "\n".join(lines).replace("\n", "\n    ")
            + "\n"
        )
