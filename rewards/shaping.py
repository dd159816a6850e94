"""Potential-based shaping (Ng, Harada and Russell, 1999)."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..core.errors import ConfigError
from ..core.files import PathLike
from ..core.reward import Reward, RewardContext, field_names, one_per_row
from ..core.transition import Transition
from ..core.tree import Tree
from .potentials import ProgramPotential, ValuePotential


class State:
    """What a potential is given: `obs`, and each declared field by its name, all batched."""

    def __init__(self, obs: Tree, fields: Mapping[str, Tensor]) -> None:
        self.__dict__.update(fields, obs=obs)

    def __getattr__(self, name: str) -> Any:
        raise ConfigError(
            f"The potential reads {name!r}, so list it: PotentialShaping(..., fields=[{name!r}])."
        )


class PotentialShaping(Reward):
    """γΦ(s′) − Φ(s), which can speed learning up but leaves the best policy as it was.

    Args:
        potential: Φ. The name of a field, or a function from a batch of states `s` to shape (batch,).
        fields: The fields that the function reads, as `s.name`. It can always read `s.obs`.
        path: Instead of `potential`: a reward program that defines `potential(s)`, or `reward(s)`.
        run: Instead of `potential`: a run with a critic, whose value function is used.
        weight: Scales Φ. A negative weight makes low values of a field attractive.
    """

    is_stationary = True

    def __init__(
        self,
        potential: str | Callable[[State], Tensor] | None = None,
        *,
        fields: Sequence[str] = (),
        path: PathLike | None = None,
        run: PathLike | None = None,
        weight: float = 1.0,
    ) -> None:
        super().__init__(weight)
        if sum(each is not None for each in (potential, path, run)) != 1:
            raise ConfigError(
                "Give one of reward.potential (a field), reward.path (a program) and reward.run."
            )
        if not (isinstance(potential, str | None) or callable(potential)):
            raise ConfigError(f"reward.potential must be a field's name or a function, got {potential!r}.")
        self.potential: Any = potential or (
            ValuePotential(str(run)) if path is None else ProgramPotential(str(path))
        )
        self.capturable = not callable(potential)
        self.fields = (potential,) if isinstance(potential, str) else field_names(fields)

    def bind(self, context: RewardContext) -> None:
        if isinstance(self.potential, ProgramPotential | ValuePotential):
            self.fields = self.potential.bind(context)
        super().bind(context)
        if isinstance(self.potential, str) and (shape := context.fields[self.potential].shape):
            raise ConfigError(f"A potential is one number, but the field {self.potential} has shape {shape}.")
        self.gamma = context.gamma

    def absorb(self, rollout: Transition) -> None:
        if isinstance(self.potential, ProgramPotential):
            self.potential.check(rollout)

    def score(self, batch: Transition) -> Tensor:
        # Nothing follows a termination, so its potential is 0. A time limit keeps it: the learner bootstraps.
        before, after = self.potentials(batch)
        return self.gamma * torch.where(batch.terminated, 0.0, after) - before

    def potentials(self, batch: Transition) -> tuple[Tensor, Tensor]:
        """Φ before and after each step."""
        return self._evaluate(batch.obs, batch.fields, batch), self._evaluate(
            batch.next_obs, batch.next_fields, batch
        )

    def _evaluate(self, obs: Tree, fields: dict[str, Tensor], batch: Transition) -> Tensor:
        if isinstance(self.potential, str):
            return fields[self.potential]
        if isinstance(self.potential, ProgramPotential | ValuePotential):
            return self.potential(obs, fields)
        return one_per_row(self.potential(State(obs, fields)), batch, "The potential")
