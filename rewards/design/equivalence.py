"""Telling whether two programs would teach the same."""

import ast
import math

from torch import Tensor

from ...core.recording import Episodes
from ...core.reward import sum_of_terms
from ..analysis.comparison import sampled_rows
from ..analysis.norms import starc_between
from ..analysis.sampled import Starc
from ..programs import CompiledProgram

_STARC_STEPS, _DISCOUNT, _EQUIVALENT = 10_000, 0.99, 0.01
_SAME_LEVEL = 0.1
_CHOOSING = {"min", "max", "minimum", "maximum", "clip", "clamp", "where", "relu", "sign", "interp"}


def episode_rewards(program: CompiledProgram, episodes: Episodes) -> Tensor:
    return sum_of_terms(program.dry_run(episodes.steps, rows=episodes.running))


def are_equivalent(
    first: CompiledProgram, second: CompiledProgram, sample: Episodes, task_weight: float
) -> bool:
    """Whether they read the same fields, and on `sample` differ only by scale and shaping."""
    trees = [ast.parse(each.source) for each in (first, second)]
    if ast.dump(trees[0]) == ast.dump(trees[1]):
        return True
    if set(first.fields) != set(second.fields) or _decisions(trees[0]) != _decisions(trees[1]):
        return False
    rows = sampled_rows(sample, _STARC_STEPS)
    steps = sample.steps.flatten().map(lambda values: values[rows])
    if any((steps.next_fields[name] == steps.next_fields[name][0]).all(0).any() for name in first.fields):
        return False  # the sample cannot show what such a field pays
    starc = Starc(steps, _DISCOUNT)
    rewards = [
        (episode_rewards(each, sample) + task_weight * sample.steps.reward).flatten()[rows]
        for each in (first, second)
    ]
    a, b = map(starc, rewards)
    if not a.any() or starc_between(a, b) >= _EQUIVALENT:
        return False
    # A constant decides whether ending an episode pays, which STARC sees only if one has ended.
    levels = [float(each.mean() / starc.unshaped(each).std()) for each in rewards]
    return bool(steps.terminated.any()) or math.isclose(*levels, rel_tol=_SAME_LEVEL, abs_tol=_SAME_LEVEL)


def _decisions(tree: ast.AST) -> list[str]:
    """A program's choices and, if it has any, its numbers: random actions may never take a branch."""
    choices, numbers = [], []
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.IfExp):
            choices.append(ast.dump(node.test))
        elif isinstance(node, ast.Compare) or (
            isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in _CHOOSING
        ):
            choices.append(ast.dump(node))
        elif isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            numbers.append(str(float(node.value)))
        elif isinstance(node, ast.USub | ast.Sub):
            numbers.append("-")
    return sorted(choices + numbers) if choices else []
