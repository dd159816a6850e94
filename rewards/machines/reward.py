"""The reward that a machine pays."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from ...core.env import Env
from ...core.errors import ConfigError
from ...core.files import PathLike
from ...core.reward import Reward, RewardContext
from ...core.settings import checked
from ...core.text import read_text
from ...core.transition import Transition
from ..programs import syntax
from .definition import Definition, chain, checked_edges, source_of
from .env import STAGE, STAGE_REWARD, MachineEnv


class Machine(Reward):
    """Pays for reaching stages in order, or along the edges of a reward machine, whose state the policy sees.

    Args:
        stages: Conditions over the fields, such as `s.has_key`. Each is paid once, after those before it.
        edges: Each is [from, to, condition, reward]. The machine starts where the first edge does.
        path: A Python file whose `stages(s, action, prev)` returns the conditions in a dictionary.
        source: That file's text, instead.
        stage_reward: What each of the stages pays.
        show: Add the machine's state to the observation, as `stage`.
    """

    is_stationary = True
    fields = (STAGE, STAGE_REWARD)
    capturable = True

    def __init__(
        self,
        stages: Sequence[str] | None = None,
        *,
        edges: Sequence[Sequence[Any]] | None = None,
        path: PathLike | None = None,
        source: str | None = None,
        stage_reward: float = 0.2,
        show: bool = True,
        weight: float = 1.0,
    ) -> None:
        super().__init__(weight)
        if sum(each is not None for each in (stages, edges, path, source)) != 1:
            raise ConfigError(
                "reward=machine needs one of reward.stages, reward.edges and reward.path, such as "
                "\"reward.stages=['s.has_key','not s.door_is_locked']\"."
            )
        self.stages = None if stages is None else checked("reward.stages", stages, tuple[str, ...])
        if self.stages == ():
            raise ConfigError("reward.stages must hold at least one condition.")
        self._edges = None if edges is None else checked_edges(edges)
        self.edges = [[*edge[:2], condition, edge.reward] for edge, condition in self._edges or ()] or None
        source = source if path is None else read_text(Path(path).expanduser())
        self.source = source and syntax.normalized(source)
        self.stage_reward: float = checked("reward.stage_reward", stage_reward, float)
        self.show: bool = checked("reward.show", show, bool)

    def wrap(self, env: Env) -> Env:
        task = env.fields, env.action_space
        if self._edges:
            edges, conditions = zip(*self._edges, strict=True)
            definition = Definition(source_of(conditions, "reward.edges", *task), edges)
        else:
            source = source_of(self.stages, "reward.stages", *task) if self.stages else self.source
            definition = chain(source or "", self.stage_reward, *task)
        return env if env.machine == definition.to_text() else MachineEnv(env, definition, is_shown=self.show)

    def bind(self, context: RewardContext) -> None:
        if STAGE_REWARD not in context.fields:
            raise ConfigError("reward=machine runs beside an environment, so it cannot score logged steps.")
        super().bind(context)

    def score(self, batch: Transition) -> Tensor:
        return batch.next_fields[STAGE_REWARD]

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        return {"machine/stage": rollout.next_fields[STAGE].mean()}
