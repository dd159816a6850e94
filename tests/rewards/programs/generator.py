"""Random programs that are valid Python.

Every number is a small multiple of 1/4 (or a product of two), which float32 holds exactly, so a comparison
comes out the same as in Python and the results can be required to be equal.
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

    def block(self, depth, may_leave=True):
        lines = [self.statement(depth - 1) for _ in range(self.random.randint(1, 2))]
        if may_leave and self.random.random() < 0.4:
            lines.append(self.pick(self.result, *(("break", "continue") if self.counters else ())))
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
        # What is being looped over must not change, so the helper works on copies of these.
        helper = helper.replace('"""Doc."""', '"""Doc."""\n    d, items = dict(d), list(items)')
        self.in_helper, self.helpers = False, ["helper"]
        main = self.function(
            "reward(s, action, prev, memory)", "x, y = s.a, 1\nd = {'o': 1, 'p': 0.25}\nitems = []", 4, 2
        )
        return f"import math\nimport numpy as np\nK = 3 / 4\nTABLE = [1, -2, 2]\n{helper}{main}"
