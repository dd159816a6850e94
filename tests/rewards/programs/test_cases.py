"""Programs as models write them, with results worked out by hand."""

import builtins
import math
import textwrap

import pytest
import torch
from reward_support import rollout

from scoutrl.core.env import Field
from scoutrl.rewards.programs import ProgramError, compile_expression, compile_reward

FIELDS = {"speed": Field("m/s"), "effort": Field("J"), "hand": Field("m", (3,)), "goal": (3,)}
S = {
    "speed": torch.tensor([2.0, -3.0]),
    "effort": torch.tensor([1.0, 4.0]),
    "hand": torch.tensor([[0.0, 0, 0], [1, 2, 2]]),
    "goal": torch.zeros(2, 3),
}


def operations(program):
    return len(program._plan._steps)


def compiled(body, parameters="s", **options):
    return compile_reward(f"def reward({parameters}):\n{textwrap.indent(body, '    ')}\n", FIELDS, **options)


def steps(ended=None, **fields):
    fields = {name: torch.as_tensor(values).float() for name, values in fields.items()}
    some = next(iter(fields.values()))
    return rollout(some, ended=ended, next_fields=fields, fields=fields)


ONE_STEP = steps(**{name: values[None] for name, values in S.items()})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return -s.speed", (-2, 3)),
        ("return s.speed * (1 - s.effort.mean())", (0, 9)),
        ("return max(s.speed, 0) ** 2", (4, 0)),
        ("return -np.linalg.norm(s.hand - s.goal)", (0, -3)),
        ("x, y, z = s.hand\nreturn z if 0 < x <= 1 else -1", (-1, 2)),
        ("if s.speed > 0: return math.log(s.speed)\nreturn 0", (math.log(2), 0)),
        ("r = 0\nfor i in range(3): r += s.hand[i]\nreturn r", (0, 5)),
        ('return torch.tanh(s["speed"]).clamp(min=0)', (math.tanh(2), 0)),
        ("return 1", (1, 1)),
        ("return s.hand[:1]", (0, 1)),
        ("return s.hand[s.effort - 2] if s.effort > 1 else 7", (7, 2)),
        ("if s.effort < 3: return s.hand[s.effort]\nreturn 5", (0, 5)),
    ],
)
def test_results(body, expected):
    result = compiled(body)(S)
    assert result.dtype == torch.float32
    assert result.tolist() == pytest.approx(expected)


def test_a_term_that_is_missing_on_a_branch_is_zero_there():
    program = compiled(
        "reach = np.linalg.norm(s.hand - s.goal)\n"
        'if reach > 0.05:\n    return {"reach": -reach}\n'
        'return {"reach": -reach, "hold": 1.0}',
        "s, action, prev, memory",
    )
    assert (program.term_names, program.fields, program.uses_memory) == (
        ("reach", "hold"),
        ("hand", "goal"),
        False,
    )
    assert {name: term.tolist() for name, term in program.terms(S).items()} == {
        "reach": [0, -3],
        "hold": [1, 0],
    }


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return s.sped", r"Line 2: unknown field `sped`. Did you mean speed\?"),
        ("return speed", "Line 2: .*Write s.speed"),
        ("return s.hand", r"Line 2: a term must be one number, got shape \(3,\)"),
        ('return {\n"a": 1,\n"b": s.hand,\n}', "Line 4: a term must be one number"),
        ("if s.speed > 0: return 1", "Line 2: a path .*returns nothing"),
        ("if s.speed > 0: return\nreturn 1", "Line 2: a path returns nothing"),
        ("x = 1", "Line 2: a path returns nothing"),
        ("return {}", "returns no terms"),
        ('return 1, {"a": 1}', "Line 2: the result is a tuple"),
        ("return {1: 2}", "Line 2: the name of a term"),
        ("import os\nreturn os.getpid()", "Line 2: importing os is not allowed"),
        ("from os import path\nreturn path", "Line 2: importing os"),
        ("from os import *\nreturn 1", "Line 2: importing os"),
        ("return 1\nopen('x')", "Line 3: `open` is not defined or not allowed"),
        ("return eval('1')", "Line 2: `eval`"),
        ("return s.__class__", r"Line 2: `.__class__` is not allowed"),
        ("return getattr(s, '__class__')", "Line 2: unknown field"),
        ("return np.load('x')", "Line 2: `np.load` is not allowed"),
        ("return np.random.rand()", "Line 2: random numbers"),
        ("while True: pass", "Line 2: `while` is not allowed"),
        ("return reward(s)", "Line 2: .*recursion"),
        ("def a(x): return b(x)\ndef b(x): return a(x)\nreturn a(1)", "Line 3: .*recursion"),
        ("return (1 +", "Line 2: this is not valid Python"),
        ("if s.hand > 0: return 1\nreturn 0", "Line 2: a condition must be one value.*np.all"),
        ("return np.sum(s.hand[:2] - s.goal)", r"Line 2: the shapes \(2,\) and \(3,\) do not match"),
        ("return s.hand[3]", "Line 2: the index 3 is out of range"),
        ("return s.hand[:, 0]", "Line 2: too many indices"),
        ("return s.hand.sum(axis=1)", "Line 2: .*no batch axis"),
        ("return s.hand.z", r"Line 2: .*Use \[2\]"),
        ("return np.max(s.speed, 0)", r"Line 2: .*use max\(a, b\)"),
        ("return s.hand[s.hand > 0][0]", "Line 2: .*np.where"),
        ("return sum(range(int(s.effort)))", "Line 2: .*cannot depend on the state"),
        ("return np.clip()", r"Line 2: .*clip\(x, min, max\)"),
        ("return prev.speed", "Line 2: .*Add it to the function's parameters"),
        ("s.speed = 1\nreturn 1", "Line 2: only variables can be assigned"),
        ("return s.speed == 'fast'", "Line 2: .*never equals a text"),
        ("a = np.array([0, 0, 0])\na += s.hand\nreturn a[0]", "Line 3: .*dtype=float"),
        ("return int(s.speed) * 2**64 % 7", "Line 2: .*more than 64 bits"),
        ("return s.hand[s.speed > 0]", r"Line 2: .*int\(condition\)"),
        ("g = (x for x in s.hand)\nreturn sum(g) + sum(g)", "Line 3: .*used up"),
        ("x = [1, 2]\nfor y in x: x.pop()\nreturn 1", "Line 3: .*changes its length"),
        ("m = np.ones((2, 3)).T * 2\nm.reshape(-1)[0] = 5\nreturn m.sum()", r"Line 3: .*\.copy\(\)"),
    ],
)
def test_refusals_give_the_line_and_the_fix(body, message):
    with pytest.raises(ProgramError, match=message):
        compiled(body)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "no function `reward`"),
        ("def reward(state): return 1", "Line 1: `state` cannot be a parameter"),
        ("def reward(action): return action[0]", "action_shape"),
        ("seen = []\ndef reward(s):\n    seen.append(1)\n    return len(seen)", "Line 3: .*`memory`"),
        ("n = 0\ndef reward(s):\n    n += 1\n    return n", "Line 3: .*`memory`"),
        ("v = np.zeros(2)\ndef reward(s):\n    v[0] += 1\n    return v[0]", "Line 3: .*`memory`"),
        ("def reward(s, seen={}):\n    seen['a'] = 1\n    return 1", "Line 2: .*`memory`"),
        ("def reward(memory):\n    memory['m'] = dict(memory)\n    return 1", "nested deeper than the limit"),
        ("pairs = zip([1], [2])\ndef reward(s):\n    return sum(a for a, b in pairs)", r"Line 3: .*list\("),
        ("def reward(memory):\n    memory['n'] += 1\n    return 1", r"Line 2: .*\.get\('n', 0.0\)"),
        ("def reward(s, memory):\n    memory[s.speed] = 1\n    return 1", "Line 2: a key cannot depend"),
        ("def reward(s, memory):\n    memory['a'] = abs\n    return 1", "Line 2: `memory` holds numbers"),
        ("v = np.zeros(2)\ndef reward(s):\n    w = v[:1]\n    w += 1\n    return v[0]", "Line 4: .*`memory`"),
        (
            "v = np.zeros(2)\ndef reward(memory):\n    if memory:\n        memory['v'][0] += 1\n"
            "    memory['v'] = v\n    return v[0]",
            r"Line 4: .*\.copy\(\)",
        ),
        (
            "def reward(s, memory):\n    memory.setdefault('a', []).append(1)\n    return 1",
            "changes its length",
        ),
    ],
)
def test_refusals_of_whole_programs(source, message):
    with pytest.raises(ProgramError, match=message):
        compile_reward(source, FIELDS)


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(10**9): pass",
        "return 9**9**9",
        "return [0] * 10**10",
        "return " + "(" * 1000 + "1" + ")" * 1000,
        "return " + "-" * 5000 + "1",
        "return " + "+".join(["1"] * 5000),
        "return 1" + "0" * 400,
        "return np.zeros(10**10)",
        "return np.outer(np.ones(60000), np.ones(60000))",
        "for i in range(1000):\n    for j in range(1000): pass",
        "x = [1]\nfor i in range(100): x = x + x",
        "x = 'a'\nfor i in range(100): x = x + x",
        "x = np.ones(60000)\nfor i in range(100): x = x * s.speed",
        "x = []\nx.append(x)\nreturn np.sum(x)",
        "x = s.speed\nfor i in range(1000): x = abs(abs(abs(abs(abs(abs(x))))))\nreturn x",
        "return {str(i): i for i in range(100)}",
        "x = 1\n" * 5000,
    ],
    ids=lambda body: body[:30],
)
def test_limits(body):
    with pytest.raises(ProgramError, match="limit of"):
        compiled(body)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "return 1 / (s.speed - 2)",
            "Line 2: .*not finite .* when s.speed = 2, because of a division by zero",
        ),
        (
            "x = np.sqrt(s.speed)\nreturn {'a': 1, 'b': x + s.effort}",
            "Line 2: the term `b`.* s.speed = -3, because",
        ),
        ("if s.speed > 0: return np.log(s.speed)\nreturn np.log(s.speed)", "Line 3: .*logarithm"),
        ("return s.hand[int(s.effort)] > 0", "Line 2: the index is out of range.*s.effort = 4"),
        ("if s.speed > 0: r = 1\nreturn r", "Line 3: `r` has no value on some paths.*s.speed = -3"),
        ("d = {}\nif s.speed > 0: d['a'] = 1\nreturn d['a']", "Line 4: .*'a'"),
        ("return min(x for x in s.hand if x > 0)", r"Line 2: .*default=0.0.*s.hand = \[0, 0, 0\]"),
        ("return 1 if s.speed > 0 else None", "Line 2: a path returns nothing.*s.speed = -3"),
        ("return min(1 / (s.speed - 2), 5)", "Line 2: .*s.speed = 2, because of a division by zero"),
        ("return math.sqrt(s.speed) > 1", "Line 2: .*s.speed = -3, because of the square root"),
        ("return int(s.effort) ** 40 % 7", "Line 2: .*more than 64 bits.*s.effort = 4"),
        ("return int(s.effort) << 61 > 0", "Line 2: .*more than 64 bits.*s.effort = 4"),
        ("return int(10**s.effort * 1e16) % 7", "Line 2: .*too large.*s.effort = 4"),
        (
            "return np.ones(2, np.uint8).sum() - int(s.effort)",
            "Line 2: this uint64 is negative.*s.effort = 4",
        ),
        ("return 1e38 * s.effort", r"Line 2: .*not finite \(inf\) when s.effort = 4, because of .*too large"),
        ("if s.speed < 0: raise ValueError('no')\nreturn 1", "Line 2: this line raises"),
    ],
)
def test_a_dry_run_names_the_line_and_the_input(body, message):
    program = compiled(body)
    assert not program(S).isfinite().all()
    with pytest.raises(ProgramError, match=message):
        program.dry_run(ONE_STEP)


def test_a_dry_run_carries_memory_and_clears_it_where_an_episode_ended():
    program = compiled("memory['sum'] = memory.get('sum', 0) + s.speed\nreturn memory['sum']", "s, memory")
    result = program.dry_run(steps(speed=[[1, 10], [2, 20], [3, 30]], ended=[[0, 1], [0, 0], [0, 0]]))
    assert result["reward"].tolist() == [[1, 10], [3, 20], [6, 50]]


def test_a_fault_that_depends_on_memory_is_traced():
    program = compiled(
        "memory['n'] = memory.get('n', 0) + 1\nreturn 1 / (memory['n'] - s.speed)", "s, memory"
    )
    with pytest.raises(ProgramError, match=r"Line 3: .*s.speed = 3, because of a division"):
        program.dry_run(steps(speed=[[9, 9], [9, 9], [9, 3]]))


def test_discrete_actions_are_integers():
    body = "a = np.array([action, 0])\na[1] = 0.5\nreturn ~action + a[1] + 10 * isinstance(action, int)"
    program = compiled(body, "action", action_shape=(), whole_actions=True)
    assert program({}, torch.tensor([0, 2])).tolist() == [9, 7]


def test_numbers_of_mixed_types_are_computed_once():
    mixed, real = (
        compiled(f"r = {zero}\nif s.speed > 0: r += s.effort\nreturn 2 * max(r - 1, {zero})")
        for zero in ("0", "0.0")
    )
    assert operations(mixed) == operations(real)


def test_a_long_history_that_starts_with_integers_is_within_the_limits():
    body = "memory['h'] = memory.get('h', [0] * 200)[1:] + [s.speed]\nreturn sum(memory['h'])"
    assert compiled(body, "s, memory").dry_run(steps(speed=[[1], [2]]))["reward"].tolist() == [[1], [3]]


def test_constants_are_folded_and_unused_work_is_dropped():
    program = compiled(
        "unused = np.exp(s.effort)\nmemory['unread'] = s.hand\n"
        "return s.speed * sum(math.sqrt(i) for i in range(100))",
        "s, memory",
    )
    assert (program.fields, program.uses_memory) == (("speed",), False)
    assert operations(program) == operations(compiled("return s.speed * 2"))


def test_results_share_no_storage_with_inputs_or_constants():
    for program in (compiled("return s.speed"), compiled("return 2.0")):
        program.terms(S)["reward"].zero_()
        assert program(S)[0] == 2


def test_inputs_of_the_wrong_shape_are_refused():
    program = compiled("return s.speed + prev.speed", "s, prev")
    for prev in (None, {"speed": torch.zeros(2, 1)}, {"speed": torch.zeros(1)}):
        with pytest.raises(ProgramError, match="batch"):
            program(S, prev=prev)


def test_the_source_is_only_ever_parsed(monkeypatch):
    parse = builtins.compile

    def only_parse(source, name, mode, flags=0, **options):
        assert flags & 0x400  # ast.PyCF_ONLY_AST
        return parse(source, name, mode, flags, **options)

    with monkeypatch.context() as patch:
        patch.setattr(builtins, "compile", only_parse)
        patch.setattr(builtins, "exec", None)
        patch.setattr(builtins, "eval", None)
        result = compiled("return max(s.speed, 0) + np.sum(s.hand)")(S)
    assert result.tolist() == [2, 5]


@pytest.mark.parametrize(
    ("text", "expected"), [("-s.speed", [-2, 3]), (" abs(s.speed) > 2  # fast\n", [0, 1])]
)
def test_an_expression_is_a_whole_program(text, expected):
    program = compile_expression(text, FIELDS)
    assert program(S).tolist() == compile_reward(program.source, FIELDS)(S).tolist() == expected


@pytest.mark.parametrize("text", ["", "x = 1", "1\n2", "s.hand", "s.sped", "{'a': 1, 'b': 2}", "1 +"])
def test_other_texts_are_not_expressions(text):
    with pytest.raises(ProgramError, match=r"^(?!Line)"):
        compile_expression(text, FIELDS)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_history_is_added_up_in_the_order_that_decides_pythons_threshold(batch):
    body = (
        "h = np.zeros(10) + s.effort / 10\n"
        "return {'sum': h.sum() >= 1, 'mean': np.mean(h) >= 0.1, 'one_by_one': sum(h) >= 1}"
    )
    assert compiled(body).table({"effort": torch.ones(batch)}).tolist() == [[1, 1, 0]] * batch
