"""The batched result equals that of plain Python, row by row."""

import pytest
import torch

from .generator import Generator, ObjectGenerator
from .oracle import assert_agrees

pytestmark = pytest.mark.usefixtures("kernels")


@pytest.mark.parametrize("seed", range(20))
def test_generated_programs(seed, kernels):
    seed += 1000 * (kernels == "torch")
    assert_agrees(Generator(seed).program(), seed)


@pytest.mark.parametrize("seed", range(12))
def test_generated_programs_with_shared_objects_and_typed_numbers(seed, kernels):
    seed += 1000 * (kernels == "torch")
    assert_agrees(ObjectGenerator(seed).program(), seed, steps=4, tolerance=1e-6)


def returning(expression):
    """Weights tell the places of an array apart, and the last term its number of axes."""
    return (
        f"def reward(s, action, prev, memory):\n    x = np.array({expression}, dtype=float)\n"
        "    return {'value': np.sum(x.flatten() * np.arange(1, x.size + 1)), 'axes': x.ndim}"
    )


def lines(text):
    return [each.strip() for line in text.strip().split("\n") for each in line.split(";")]


@pytest.mark.parametrize(
    "expression",
    lines("""
    [np.sin(s.v), np.cos(s.v), np.tan(s.v / 4), np.arctan(s.v), np.sinh(s.v), np.cosh(s.v), np.tanh(s.v)]
    [np.arcsin(s.v / 3), np.arccos(s.v / 3), np.arctanh(s.v / 3)]
    [np.arcsinh(s.v), np.degrees(s.v), np.radians(s.v)]
    [np.exp(s.v), np.expm1(s.v), np.log1p(abs(s.v)), np.log2(s.v + 3), np.log10(s.v + 3), np.cbrt(s.v)]
    [np.square(s.v), np.floor(s.v), np.ceil(s.v), np.rint(s.v)]
    [np.trunc(s.v), np.round(s.v, 1), 2**s.v, s.v**3]
    [np.arctan2(s.v, action), np.hypot(s.v, s.a), np.fmod(s.v, 0.75)]
    [np.mod(s.v, -0.75), np.logaddexp(s.v, 1)]
    [math.log(s.n + 1, 3), math.hypot(s.a, s.b, 1)]
    [math.dist(s.v, action), math.remainder(s.a, 0.75), math.erf(s.a)]
    [math.isclose(s.a, s.b, abs_tol=0.6), math.copysign(2, s.a)]
    [math.prod(s.v), math.fsum(s.v), math.pi, math.tau]
    [s.m.mean(), s.m.std(), s.v.var(ddof=1), np.prod(s.v), np.ptp(s.v), np.median(s.m), np.count_nonzero(s.m)]
    [np.linalg.norm(s.v, 1), np.linalg.norm(s.v, ord=np.inf), np.linalg.norm(s.v, 3), np.linalg.norm(s.m)]
    np.linalg.norm(s.m, axis=1); s.m.max(axis=0, keepdims=True); s.m.sum(axis=(0, 1)); s.m.argmax(axis=-1)
    np.average(s.v, weights=[1, 2, 3]); np.cumsum(s.m); s.m.cumsum(axis=1); np.sort(s.m); np.diff(s.m)
    np.argsort(s.v + [0, 0.01, 0.02]); sorted(s.v, reverse=True); list(reversed(s.v)); list(map(abs, s.v))
    s.m @ s.v; s.v[:2] @ s.m; s.m @ s.m.T; np.outer(s.v, action); np.cross(s.v, action); np.inner(s.m, s.m)
    s.m[:, 1]; s.m[..., ::2]; s.m[None, 0]; s.m[:, [2, 0]]
    s.m[:, int(s.n)]; s.v[np.array([True, False, True])]
    s.m.flatten()[2 * int(s.n) : 2 * (int(s.n) + 1)]; s.m.reshape(3, -1); s.m[:1].squeeze(); s.v[5:].sum()
    np.concatenate([s.v, [1.0], action[1:]]); np.concatenate((s.m, s.m), axis=1); np.hstack([s.a, s.v])
    np.stack([s.v, np.ones(3)], axis=1); np.expand_dims(s.v, 1); np.eye(3)[int(s.n)]; np.full((2, 2), s.a)
    np.zeros_like(s.m) + s.v; np.linspace(0, s.a, 4); np.arange(1, 2, 0.25); s.v.astype(int); s.m.shape
    np.interp(s.v, [-1, 0, 1.5], [2, 0, 1]); s.v.clip(max=s.a)
    np.clip(s.v, -1, None); np.nan_to_num(s.v + np.nan)
    (s.v > 0) & ~(action > 0) | (s.v == 1); np.logical_xor(s.v > 0, s.a); int(s.n) & 1; np.isclose(s.v, s.a)
    [np.allclose(s.v, s.v), np.array_equal(s.v, action), (s.v > 0).any()]
    [np.all(s.v), 1 in s.v, np.isfinite(s.a)]
    [*divmod(s.a, 0.75), round(s.a, 1), pow(s.a, 2), bool(s.n)]
    [float("inf") > s.a, isinstance(s.a, (int, float))]
    [(s.n, 1) == (2, 1), hasattr(s, "a"), getattr(s, "b"), s.get("a", 0), "zz" in s, (k := s.a) + k]
    np.mean([t for t in [*s.v, 9] if t > 0]); [0.5] * 2 + [s.a]; [a * b for a in s.v for b in (1, 2)]
    list({f"k{i}": t for i, t in enumerate(s.v)}.values()); list((dict(a=1, b=2) | {**{"a": s.a}}).values())
    """),
)
def test_math_and_numpy(expression):
    assert_agrees(returning(expression), steps=1, tolerance=1e-4)


@pytest.mark.parametrize(
    "expression",
    lines("""
    torch.sigmoid(s.v); torch.relu(s.v); torch.nn.functional.softplus(s.v); torch.softmax(s.m, dim=1)
    torch.clamp(s.v, -1, 1); s.v.clamp_min(0)
    torch.norm(s.m, p=1, dim=-1); s.v.norm(); s.v.pow(2).sum(dim=-1)
    torch.max(s.v); torch.max(s.v, action)
    torch.min(s.a, torch.tensor(0.0)); torch.std(s.v); torch.median(s.m)
    torch.where(s.v > 0, s.v, torch.zeros_like(s.v))
    torch.cat([s.v, action], dim=-1); (s.v > 0).float().mean()
    s.m.view(-1).unsqueeze(0); s.v.long(); s.a.item(); torch.ones(2, 3, device=s.v.device, dtype=s.v.dtype)
    torch.nn.functional.cosine_similarity(s.v, action, dim=0); torch.equal(s.v, s.v); s.v.to(torch.int64)
    """),
)
def test_torch(expression):
    source = returning(f"torch.as_tensor({expression}).tolist()")
    assert_agrees(source, steps=1, tolerance=1e-4, convert=torch.tensor)


@pytest.mark.parametrize(
    "body",
    [
        "last = memory.get('v')\nmemory['v'] = s.v\nreturn 0 if last is None else np.sum(s.v - last)",
        "if 'at' not in memory:\n    memory['at'] = (s.n, 1)\nreturn memory['at'] == (s.n, 1)",
        "if not memory:\n    memory.update(first=s.v, n=0)\nmemory['n'] += 1\n"
        "return memory['first'][1] * memory['n']",
        "seen = memory.setdefault('seen', [0] * 3)\nseen[int(s.n)] += 1\n"
        "return 1 / seen[int(s.n)] ** 0 + seen[0]",
        "memory.setdefault('seen', np.zeros(3))\nmemory['seen'][int(s.n)] += 1\n"
        "return memory['seen'][int(s.n)]",
        "v = memory.setdefault('v', np.zeros(3))\nif s.a > 0:\n    v[int(s.n)] += 1\nv += 2\nreturn v[0]",
        "v = memory.get('v', np.ones(3))\nmemory['v'] = s.v.copy()\nv -= s.v\nreturn v[0] + memory['v'][1]",
        "h = memory.get('h', [0, 0, 0])\nmemory['h'] = h[1:] + [s.a]\nreturn sum(h)",
        "r = memory['v'][0] if len(memory) else 0\nmemory['v'] = s.v\nif s.a > 1:\n"
        "    memory.clear()\nreturn r",
        "if memory.get('a'):\n    memory['b'] = memory.get('b', 0) + 1\nmemory['a'] = s.a > 0\n"
        "return dict(memory)",
        "if s.a > 0:\n    d = {'a': 1}\nelse:\n    d = {'b': 2}\nd['c'] = 3\nreturn d",
        "def add(d):\n    if s.a > 0:\n        return\n    d['b'] = s.b\nd = {'a': 1}\nadd(d)\nreturn d",
        "x = []\nif s.a > 0:\n    x.append(1)\nelse:\n    x.append(2)\nx += [3]\n"
        "return np.array(x) @ s.v[:2]",
        "if s.a > 0:\n    n = 2\n    x = sum(range(n))\nif s.a > 0:\n    return x\nreturn -1",
        "v = s.v.copy()\nv[v < 0] = 0\nv[:2] += 1\nm = s.m * 1\nm[0][1] = 5\nm[:, 2] = v[:2]\n"
        "return np.sum(m @ v)",
        "stage = 'a' if s.a > 0 else 'b' if s.b > 0 else 'c'\n"
        "return {stage: {'a': 1, 'b': 2, 'c': 3}[stage]}",
        "from math import *\nfrom numpy.linalg import norm as n\nreturn floor(s.a * pi) + (n(s.v) > 2.01)",
        "def f(*xs, k=2):\n    return k * sum(xs), 1\na, b = f(*s.v, k=s.a)\nassert b == 1\nreturn a",
    ],
    ids=lambda body: body[:30],
)
def test_memory_and_containers(body):
    start, rest = body.split("\n", 1) if "import *" in body else ("", body)
    assert_agrees(
        f"{start}\ndef reward(s, action, prev, memory):\n    " + rest.replace("\n", "\n    "), steps=5
    )
