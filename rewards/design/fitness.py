"""The true measure by which candidates are ranked."""

from typing import Literal, TypeAlias

import torch
from torch import Tensor

from ...core.env import Env
from ...core.errors import ConfigError
from ...core.rollout.recording import Episodes
from ..programs import ProgramError, action_arguments, compile_expression

Reduction: TypeAlias = Literal["sum", "mean", "max", "final"]


class Fitness:
    """One number for each episode. Without an expression: whether it ever had `success`, or its return."""

    def __init__(self, expression: str, reduction: Reduction, env: Env) -> None:
        fields, actions = env.fields, action_arguments(env.action_space)
        if not expression:
            expression, reduction = ("s.success", "max") if "success" in fields else ("", "sum")
        try:
            self.program = compile_expression(expression, fields, **actions) if expression else None
        except ProgramError as error:
            raise ConfigError(f"fitness={expression}: {error}") from error
        self.reduction, self.fields = reduction, self.program.fields if self.program else ()
        self.description = (
            f"the {reduction} of `{expression}` over an episode" if expression else "the return"
        )

    def __call__(self, episodes: Episodes) -> Tensor:
        values = episodes.steps.reward
        if self.program is not None:
            try:
                [values] = self.program.dry_run(episodes.steps, rows=episodes.running).values()
            except ProgramError as error:
                raise ProgramError(error.problem.replace("the term `reward`", "fitness")) from error
        values = values.double()
        if self.reduction == "max":
            return torch.where(episodes.running, values, -torch.inf).amax(0)
        if self.reduction == "final":
            return values.gather(0, episodes.lengths[None] - 1)[0]
        return episodes.total(values) / (episodes.lengths if self.reduction == "mean" else 1)
