"""Potentials that come from elsewhere: a program, or the value function of an earlier run."""

import dataclasses
import hashlib
import re
from pathlib import Path

import torch
from torch import Tensor, nn

from ..core.errors import ConfigError, TrainingError
from ..core.files import PathLike
from ..core.policy.value_function import ValueFunction
from ..core.reward import RewardContext
from ..core.text import read_text
from ..core.transition import Transition
from ..core.tree import Tree
from .programs import ProgramError, compile_reward


class ProgramPotential:
    """The function `potential(s)` of a file, or else its `reward(s)`."""

    def __init__(self, path: PathLike) -> None:
        self._file = Path(path).expanduser()
        self._source = read_text(self._file)

    def bind(self, context: RewardContext) -> tuple[str, ...]:
        """Returns the fields that it reads."""
        function = "potential" if re.search(r"^def potential\b", self._source, re.M) else "reward"
        try:
            self._program = compile_reward(
                self._source, context.fields, action_shape=context.action_space.shape, function=function
            )
            if self._program.uses_memory or not self._program.fields:
                raise ProgramError("it uses `memory`, or reads no field.")
            self._program(
                {
                    name: torch.zeros(1, *context.fields[name].shape, device=context.device)
                    for name in self._program.fields
                }
            )
        except ProgramError as error:
            raise ConfigError(
                f"{self._file} is no potential, which is a function of `s` alone: {error}"
            ) from None
        return self._program.fields

    def check(self, rollout: Transition) -> None:
        """Stop where Python would have raised, and name the line."""
        try:
            for states in (rollout.fields, rollout.next_fields):
                self._program.dry_run(dataclasses.replace(rollout, next_fields=states))
        except ProgramError as error:
            raise TrainingError(f"{self._file} failed in training. {error}") from None

    def __call__(self, obs: Tree, fields: dict[str, Tensor]) -> Tensor:
        return self._program(fields)

    def settings(self) -> str:
        return self._source


class ValuePotential(nn.Module):
    """What an earlier run expected from each state, in the units of its reward."""

    def __init__(self, run: PathLike) -> None:
        super().__init__()
        function = ValueFunction.load(run)
        if function.policy.spec.frame_stack > 1 or function.policy.spec.memory != "none":
            raise ConfigError(
                f"{run} has a memory or stacked frames, so its value is no function of one state."
            )
        # Checkpoints hold the two networks under these names.
        self.policy, self.critic, self._evaluate = function.policy, function.critic, function.forward
        self.critic_fields = function.critic_fields

    def bind(self, context: RewardContext) -> tuple[str, ...]:
        self.policy.check_spaces(context.observation_space, context.action_space, "this task")
        return self.critic_fields.names if self.critic_fields else ()

    def forward(self, obs: Tree, fields: dict[str, Tensor]) -> Tensor:
        return self._evaluate(obs, fields)

    def settings(self) -> str:
        """A digest, so that a run refuses to resume once the earlier one has been trained further."""
        weights = (each.cpu().numpy().tobytes() for each in (self.critic or self.policy).parameters())
        return hashlib.sha256(b"".join(weights)).hexdigest()[:16]
