"""Hindsight experience replay (Andrychowicz et al., 2017), with its "future" choice of goals."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ..env import Env, Infos
from ..errors import ConfigError
from ..settings import Fraction, checked
from ..transition import Transition
from ..tree import Tree

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


@dataclass(frozen=True)
class Hindsight:
    """Both functions take batches of achieved and desired goals, and give one value for each row."""

    compute_reward: Callable[..., Tensor]
    compute_terminated: Callable[..., Tensor]
    share: float = 0.8
    """The probability that a sample's goal is replaced by one that its episode went on to achieve."""
    step_infos: Callable[[], Infos] | None = None
    """Gives the `info` of each environment's latest step. Both functions then get the rows' infos as well."""

    @classmethod
    def of(cls, env: Env, share: float) -> "Hindsight":
        step_infos = env.step_infos if env.goals_need_info else None
        return cls(env.compute_reward, env.compute_terminated, share, step_infos)

    def __post_init__(self) -> None:
        checked("The share of hindsight goals", self.share, Fraction)

    def check(self, obs: Tree) -> None:
        if not isinstance(obs, dict) or not all(
            isinstance(obs.get(key), Tensor) for key in (ACHIEVED, DESIRED)
        ):
            raise ConfigError(f"Hindsight needs Dict observations with the arrays {ACHIEVED} and {DESIRED}.")
        if obs[ACHIEVED].shape != obs[DESIRED].shape:
            shapes = " and ".join(str(tuple(obs[key].shape[1:])) for key in (ACHIEVED, DESIRED))
            raise ConfigError(f"Hindsight needs {ACHIEVED} and {DESIRED} of one shape, got {shapes}.")

    def relabel(
        self, batch: Transition, rows: Tensor, goals: Tensor, infos: Infos | None = None
    ) -> Transition:
        """`batch`, as if its `rows` had aimed for `goals`."""
        if not len(rows):
            return batch
        goals = goals.to(batch.obs[DESIRED].dtype)
        achieved, desired = batch.next_obs[ACHIEVED][rows], batch.next_obs[DESIRED][rows]
        more = () if infos is None else (infos,)
        # A termination that the old goal does not explain, such as a fall, happens under any goal.
        terminated = batch.terminated[rows]
        if terminated.any():
            terminated &= ~self.compute_terminated(achieved, desired, *more).to(terminated)
        terminated |= self.compute_terminated(achieved, goals, *more).to(terminated)

        def replaced(values: Tensor, new: Tensor) -> Tensor:
            return values.index_copy(0, rows, new.to(values))

        def aimed(values: dict[str, Tree]) -> dict[str, Tree]:
            return values | {DESIRED: replaced(values[DESIRED], goals)} if DESIRED in values else values

        return dataclasses.replace(
            batch,
            obs=aimed(batch.obs),
            next_obs=aimed(batch.next_obs),
            fields=aimed(batch.fields),
            next_fields=aimed(batch.next_fields),
            reward=replaced(batch.reward, self.compute_reward(achieved, goals, *more)),
            terminated=replaced(batch.terminated, terminated),
            truncated=replaced(batch.truncated, batch.ended[rows] & ~terminated),
        )
