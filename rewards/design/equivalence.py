"""Telling whether two programs would train the same policy."""

import ast
import math

from torch import Tensor

from ...core.reward import sum_of_terms
from ...core.rollout.recording import Episodes
from ..analysis.comparison import sampled_rows
from ..analysis.norms import starc_between
from ..analysis.sampled import Starc
from ..programs import CompiledProgram

_STARC_STEPS, _DISCOUNT, _EQUIVALENT = 10_000, 0.99, 0.01
_SAME_LEVEL = 0.1
_CHOOSING = {"min", "max", "minimum", "maximum", "clip", "clamp", "where", "relu", "sign", "interp"}
_CHOOSING |= {
    "int",
    "round",
    "floor",
    "ceil",
    "trunc",
    "bool",
    "astype",
    "get",
    "any",
    "all",
    "argmax",
    "argmin",
}
_CHOOSING |= {"select", "isclose", "sorted", "sort", "filter", "divmod", "mod", "heaviside", "copysign"}
_STEPWISE = ast.FloorDiv | ast.Mod | ast.BitAnd | ast.BitOr | ast.BitXor | ast.LShift | ast.RShift


def episode_rewards(program: CompiledProgram, episodes: Episodes) -> Tensor:
    """In float64, where a large term does not swallow a small one."""
    terms = program.dry_run(episodes.steps, rows=episodes.running)
    return sum_of_terms({name: values.double() for name, values in terms.items()})


def are_equivalent(
    first: CompiledProgram, second: CompiledProgram, sample: Episodes, task_weight: float
) -> bool:
    """Whether they read the same fields, and on `sample` differ only by scale and shaping."""
    trees = [ast.parse(each.source) for each in (first, second)]
    if ast.dump(trees[0]) == ast.dump(trees[1]):
        return True
    if first.uses_memory or second.uses_memory:
        return False  # random actions may never let a timer or a streak run its course
    if set(first.fields) != set(second.fields) or _decisions(trees[0]) != _decisions(trees[1]):
        return False
    rows = sampled_rows(sample, _STARC_STEPS)
    steps = sample.steps.flatten().map(lambda values: values[rows])
    if any((steps.next_fields[name] == steps.next_fields[name][0]).all(0).any() for name in first.fields):
        return False  # the sample cannot show what such a field earns
    starc = Starc(steps, _DISCOUNT)
    rewards = [
        (episode_rewards(each, sample) + task_weight * sample.steps.reward).flatten()[rows]
        for each in (first, second)
    ]
    a, b = map(starc, rewards)
    if not a.any() or starc_between(a, b) >= _EQUIVALENT:
        return False
    # A constant decides whether ending an episode is rewarded, which STARC sees only if one has ended.
    levels = [float(each.mean() / starc.unshaped(each).std().clamp(min=1e-300)) for each in rewards]
    return bool(steps.terminated.any()) or math.isclose(*levels, rel_tol=_SAME_LEVEL, abs_tol=_SAME_LEVEL)


def _is_a_choice(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=function):
            return ast.unparse(function).rpartition(".")[2] in _CHOOSING
        case ast.BinOp(op=operator) | ast.AugAssign(op=operator):
            return isinstance(operator, _STEPWISE)
        case ast.Subscript(slice=index):
            return any(isinstance(each, ast.Name) for each in ast.walk(index))
        case ast.comprehension(ifs=conditions):
            return bool(conditions)
    return isinstance(node, ast.Compare | ast.BoolOp | ast.Match | ast.Not)


def _decisions(tree: ast.AST) -> list[str]:
    """A program's choices and, if it has any, its numbers: random actions may never take a branch."""
    choices, numbers = [], []
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.IfExp):
            choices.append(ast.dump(node.test))
        elif _is_a_choice(node):
            choices.append(ast.dump(node))
        elif isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            numbers.append(str(float(node.value)))
        elif isinstance(node, ast.USub | ast.Sub):
            numbers.append("-")
    return sorted(choices + numbers) if choices else []
