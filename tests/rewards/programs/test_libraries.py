"""Euler angles, scripted functions, hints, and refusals of library calls. The rest is in bodies/."""

import itertools
import re

import pytest

from scoutrl.rewards.programs import ProgramError, compile_reward

from .generator import FIELDS
from .oracle import assert_agrees, function

IMPORTS = """
from collections import deque
from scipy.spatial import distance
from scipy.spatial.transform import Rotation as R
"""
SEQUENCES = ["".join(axes) for axes in itertools.product("xyz", repeat=3) if axes[0] != axes[1] != axes[2]]


def refusal(body):
    with pytest.raises(ProgramError) as caught:
        compile_reward(IMPORTS + function(body), FIELDS, action_shape=(3,))
    return str(caught.value)


@pytest.mark.parametrize("axes", SEQUENCES + [axes.upper() for axes in SEQUENCES])
def test_euler_angles_are_scipys_also_in_gimbal_lock(axes):
    locked = (0, "np.pi") if axes[0] == axes[2] else ("np.pi / 2", "-np.pi / 2")
    body = f"""
turned = R.from_euler("{axes}", [s.a, [{locked[0]}, {locked[1]}, s.b][int(s.n)], prev.a])
quarter_turns = R.from_quat([*np.sign(np.round(s.v / 2)), s.n - 1 + np.all(np.abs(s.v) <= 1) * 2])
values = [*turned.as_quat(), *turned.as_euler("{axes}"), *quarter_turns.as_euler("{axes}")]
return {{str(at): value for at, value in enumerate(values)}}
"""
    assert_agrees(IMPORTS + function(body), steps=2, tolerance=1e-6, may_raise=True)


def test_a_scripted_function_changes_tensors_but_not_lists():
    helper = """
@torch.jit.script
def doubled(x: torch.Tensor, sizes: list[float]) -> torch.Tensor:
    sizes.append(1.0)
    return x.mul_(2.0).sum() * len(sizes)
"""
    body = "x, sizes = torch.tensor(s.v), [s.a]\nreturn {'y': doubled(x, sizes), 'x': x[0], 'n': len(sizes)}"
    assert_agrees(helper + function(body))


@pytest.mark.parametrize(
    ("written", "hint"),
    [
        ("np.sqr(s.a)", "sqrt"),
        ("np.maen(s.v)", "mean"),
        ("s.v.summ()", "sum"),
        ("actoin", "action"),
        ("np.tril(s.m)", None),
        ("np.sinc(s.a)", None),
        ("np.nanmedian(s.v)", None),
        ("np.absent(s.v)", None),
        ("torch.tensor(s.v).cummax(0)", None),
        ("set()", None),
    ],
)
def test_a_name_is_suggested_only_for_a_slip(written, hint):
    assert re.findall(r"Did you mean (\w+)", refusal(f"return {written}")) == ([hint] if hint else [])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("np.tile(s.v, int(s.n))", "cannot depend on the state"),
        ("np.tile(s.v, 10**9)", "over the limit"),
        ("np.repeat(s.v, 10**9)", "over the limit"),
        ("np.repeat(s.v, -1)", "cannot be negative"),
        ("np.repeat(s.v, [1, 2])", "2 counts do not suit 3 values"),
        ("np.tile(s.v[s.v > 0], 2)", "depends on the state"),
        ("np.roll(s.m, (1, 1, 1), (0, 1))", "one shift for each axis"),
        ("np.einsum('bi,bi->b', s.v, s.v)", "no batch axis"),
        ("np.einsum('i,i->j', s.v, s.v)", "subscripts do not suit"),
        ("np.einsum('ij,i', s.m, s.v)", "different lengths"),
        ("np.einsum('ij->ji', s.m)", "only rearranges"),
        ("np.percentile(s.v, 101)", "from 0 to 100"),
        ("np.percentile([], 50)", "needs some values"),
        ("np.nan_to_num(s.v, copy=False)", "cannot work in place"),
        ("R.from_quat(s.v)", r"shape \(4,\), got \(3,\)"),
        ("R.from_quat([0, 0, 0, 0])", "length 0"),
        ("R.from_rotvec(s.m)", "one rotation at a time"),
        ("R.from_euler('xYz', s.v)", "axes of Euler angles"),
        ("R.identity().as_euler('xy')", "axes of Euler angles"),
        ("R.from_matrix(-np.eye(3))", "determinant"),
        ("R.random()", "Use only: from_quat"),
        ("memory['r'] = R.identity()", "not a rotation"),
        ("distance.euclidean(s.m, s.m)", "use cdist"),
        ("distance.cdist(s.v, s.m)", r"x\[None\]"),
        ("distance.cdist(s.m, s.m, 'jaccard')", "Use one of: euclidean"),
        ("deque([1], 1).insert(0, 2)", "deque is full"),
        ("deque([1], 1) * 2", "no arithmetic"),
        ("memory.setdefault('h', deque()).append(s.a)", "without end"),
        ("'{:.1f}'.format(1)", "plain fields"),
        ("'{0.real}'.format(1)", "plain fields"),
        ("@torch.compile\ndef f(): pass", "decorator is not allowed"),
        ("from scipy import stats\nstats.norm", "`scipy.stats` is not allowed"),
    ],
)
def test_refusals_say_what_is_wrong(body, message):
    assert re.search(message, refusal(f"{body}\nreturn 0"))
