"""A reward program as a reward that any learner can train on."""

import os
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from ...core.errors import ConfigError, TrainingError
from ...core.files import PathLike
from ...core.reward import Reward, RewardContext, sum_of_terms
from ...core.text import read_text
from ...core.transition import Transition
from . import syntax
from .compiled import CompiledProgram
from .compiler import action_arguments, compile_reward
from .limits import ProgramError

_MEMORIES = ("memory", "memory_before_rollout")


class Program(Reward):
    """The terms of `def reward(s, action, prev, memory)`, in place of the task's reward.

    Args:
        path: A Python file. It is translated, never run.
        source: The program's text, instead of a file.
        weight: Scales every term.
    """

    is_stationary = True
    function: ClassVar[str] = "reward"
    """The name of the function to translate."""
    task_weight = 0.0
    capturable = True
    program: CompiledProgram
    memory: Tensor
    memory_before_rollout: Tensor

    def __init__(
        self, path: PathLike | None = None, *, source: str | None = None, weight: float = 1.0
    ) -> None:
        super().__init__(weight)
        if isinstance(path, str | os.PathLike) and source is None:
            if "\n" in str(path):
                raise ConfigError("Program's first argument is a file. Give the text as Program(source=...).")
            source = read_text(Path(path).expanduser())
        elif path is not None or not isinstance(source, str):
            raise ConfigError(
                "A reward program needs either a file (reward.path=my_reward.py) or a source text."
            )
        self.source, self._file = syntax.normalized(source), path

    def bind(self, context: RewardContext) -> None:
        try:
            actions = action_arguments(context.action_space)
            self.program = compile_reward(self.source, context.fields, function=self.function, **actions)
        except ProgramError as error:
            if self._file is None:
                raise
            raise ProgramError(f"{error.problem} (In {self._file}.)", error.line) from None
        self.fields = self.program.fields
        super().bind(context)
        for name in _MEMORIES:
            self.register_buffer(name, self.program.initial_memory(context.num_envs, context.device))
        self._logged_names = list(self.program.term_names)
        if "task" in self._logged_names:  # the environment's own reward is logged under that name
            other = "program_task"
            while other in self._logged_names:
                other += "_"
            self._logged_names[self._logged_names.index("task")] = other

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for key in state_dict.keys() & {prefix + name for name in _MEMORIES}:
            state_dict[key] = self.program.restored_memory(state_dict[key])
        super()._load_from_state_dict(state_dict, prefix, *args)

    def observe(self, step: Transition) -> Tensor | None:
        """With a memory, the terms of this step, shape (num_envs, terms)."""
        if not self.program.uses_memory:
            return None
        table = self.program.table(step.next_fields, step.action, step.fields, self.memory)
        self.memory.masked_fill_(step.ended.unsqueeze(1), 0)
        return table

    observe_rollout = Reward.observe_rollout

    def forget_episodes(self) -> None:
        self.memory.zero_()
        self.memory_before_rollout.zero_()

    def absorb(self, rollout: Transition) -> None:
        """Stop at a term that is not finite, before anything learns from it."""
        if not self.program.uses_memory or not rollout.note.sum().isfinite():
            try:
                self.program.dry_run(rollout, self.memory_before_rollout)
            except ProgramError as error:
                raise TrainingError(
                    f"{self._file or 'The reward program'} failed in training. {error}"
                ) from None
        self.memory_before_rollout.copy_(self.memory)

    def values(self, batch: Transition) -> dict[str, Tensor]:
        """The unweighted terms, each of shape (batch,)."""
        if not self.program.uses_memory:
            return self.program.terms(batch.next_fields, batch.action, batch.fields)
        if batch.note is None:
            raise ConfigError(
                "A program that uses `memory` can score only the steps that it has observed in order."
            )
        return dict(zip(self.program.term_names, batch.note.unbind(-1), strict=True))

    def score(self, batch: Transition) -> Tensor:
        return sum_of_terms(self.values(batch))

    def terms(self, batch: Transition) -> dict[str, Tensor]:
        named = zip(self._logged_names, self.values(batch).values(), strict=True)
        return {name: values if self.weight == 1 else self.weight * values for name, values in named}

    def settings(self) -> dict[str, Any]:
        # By its text, so that an edited file cannot resume a run and a moved one can.
        return {name: value for name, value in super().settings().items() if name != "path"} | {
            "source": self.source
        }
