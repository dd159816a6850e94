"""Telling whether two programs would teach the same."""

import ast

from torch import Tensor

from ...core.recording import Episodes
from ...core.reward import sum_of_terms
from ..analysis.comparison import sampled_rows
from ..analysis.norms import starc_between
from ..analysis.sampled import Starc
from ..programs import CompiledProgram

_STARC_STEPS, _DISCOUNT, _EQUIVALENT = 10_000, 0.99, 0.01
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
    starc = Starc(sample.steps.flatten().map(lambda values: values[rows]), _DISCOUNT)
    a, b = (
        starc((episode_rewards(each, sample) + task_weight * sample.steps.reward).flatten()[rows])
        for each in (first, second)
    )
    return bool(a.any()) and starc_between(a, b) < _EQUIVALENT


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
