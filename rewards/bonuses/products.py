"""Bonuses that multiply novelty within the episode by novelty over all of training."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from ...core.errors import ConfigError, did_you_mean
from ...core.reward import RewardContext, field_names
from ...core.transition import Transition
from ..combine import Combination
from ..scaling import Normalization
from .bonus import Bonus
from .counts import EpisodicCount, Events, GlobalCount
from .dynamics import E3B, ICM, Impact
from .rnd import RND, NoveltyGain

_EPISODIC: dict[str, Callable[..., Bonus]] = {
    "e3b": E3B,
    "episodic_count": EpisodicCount,
    "first_visit": functools.partial(EpisodicCount, first_visit=True),
}
_GLOBAL: dict[str, Callable[..., Bonus]] = {"rnd": RND, "icm": ICM, "global_count": GlobalCount}
_EVENT_FIELDS = ("carried_object", "locked_doors", "door_is_locked")
_STATES_IN_AN_EVENT = 16


class BonusProduct(Bonus, Combination):
    """An episodic bonus times a global one. The product is normalised and weighted; the factors are not.

    Args:
        episodic: A bonus, or one of `e3b`, `episodic_count` and `first_visit`.
        lifelong: A bonus, or one of `rnd`, `icm` and `global_count`.
        fields: What the factors that are given by name read; by default the observation.
    """

    def __init__(
        self,
        weight: float | None = None,
        *,
        episodic: Bonus | str = "e3b",
        lifelong: Bonus | str = "rnd",
        fields: Sequence[str] = (),
        normalize: Normalization = "mean",
    ) -> None:
        factors = (
            _factor("episodic", episodic, _EPISODIC, fields),
            _factor("lifelong", lifelong, _GLOBAL, fields),
        )
        Combination.__init__(self, *factors, weight=1.0 if weight is None else weight)
        self._choose(weight, normalize)
        for factor in factors:
            factor.become_factor()

    @property
    def name(self) -> str:
        return "_".join(part.name for part in self._parts())

    def novelty(self, batch: Transition) -> Tensor:
        episodic, lifelong = (part.score(own) for part, own in self._with_own_notes(batch))
        return episodic * lifelong


def _factor(key: str, bonus: Any, named: dict[str, Callable[..., Bonus]], fields: Sequence[str]) -> Bonus:
    if isinstance(bonus, Bonus):
        return bonus
    if not isinstance(bonus, str) or bonus not in named:
        hint = did_you_mean(str(bonus), named) or f" For its settings, name it with reward.{key}._target_."
        raise ConfigError(f"reward.{key} must be a bonus or one of {', '.join(named)}; got {bonus!r}.{hint}")
    return named[bonus](fields=fields)


class Count(BonusProduct):
    """1/√N of training's arrivals at a state, given at an episode's first arrival only.

    Picking up a key reaches no new place, yet it is what a search has to try. So an *event*, a change of
    `event_fields` to values that are new in the episode, counts as 16 first arrivals.

    Args:
        fields: What identifies a state over all of training; by default the observation, which is `obs`.
        episodic_fields: The same within an episode; by default `agent_position`, where the task has it.
        event_fields: Fields that seldom change, such as what is carried. Unless other fields are given, by
            default those of `carried_object`, `locked_doors` and `door_is_locked` that the task has.
        resolution: The size of a real value's cells: a share of its bounds' range, or without bounds in its
            own units. By default a twentieth of its range, which is measured if need be.
        capacity: The most states that the table grows to, at 24 bytes each; by default 4 million.
    """

    name = "count"

    def __init__(
        self,
        weight: float | None = None,
        *,
        fields: Sequence[str] = (),
        episodic_fields: Sequence[str] = (),
        event_fields: Sequence[str] | None = None,
        resolution: float | None = None,
        capacity: int | None = None,
        normalize: Normalization = "mean",
    ) -> None:
        episodic = EpisodicCount(fields=episodic_fields or fields, first_visit=True, resolution=resolution)
        lifelong = GlobalCount(fields=fields, resolution=resolution, capacity=capacity)
        super().__init__(weight, episodic=episodic, lifelong=lifelong, normalize=normalize)
        self._chooses_events = event_fields is None and not (fields or episodic_fields)
        if names := field_names(event_fields or (), "reward.event_fields"):
            self._count_events(names, resolution)

    def bind(self, context: RewardContext) -> None:
        if self._chooses_events and len(self.parts) == 2:
            names = [name for name in _EVENT_FIELDS if name in context.fields]
            if stored := context.stored_for(self):
                names = [name for part in stored.get("parts", [])[2:] for name in part["fields"]]
            if names:
                self._count_events(names, None)
        super().bind(context)

    def novelty(self, batch: Transition) -> Tensor:
        arrivals, rarity, *events = (part.score(own) for part, own in self._with_own_notes(batch))
        return (arrivals + _STATES_IN_AN_EVENT * events[0] if events else arrivals) * rarity

    def _count_events(self, fields: Sequence[str], resolution: float | None) -> None:
        events = Events(fields=fields, first_visit=True, resolution=resolution)
        events.become_factor()
        self.parts.append(events)
        self._describe()


class NovelD(BonusProduct):
    """The rise in RND's error along a step, given at an episode's first arrival only (Zhang et al., 2021).

    Args:
        alpha: The share of the earlier state's error that is subtracted.
        fields: What the networks read; by default the observation, which is `obs`.
        episodic_fields: What identifies a state; by default `agent_position`, where the task has it.
        resolution: The size of a real value's cells: a share of its bounds' range, or without bounds in its
            own units. By default a twentieth of its range, which is measured if need be.
    """

    name = "noveld"

    def __init__(
        self,
        weight: float | None = None,
        *,
        alpha: float = 0.5,
        fields: Sequence[str] = (),
        episodic_fields: Sequence[str] = (),
        resolution: float | None = None,
        hidden: Sequence[int] = (64,),
        lr: float = 1e-3,
        train_share: float | None = None,
        normalize: Normalization = "mean",
    ) -> None:
        episodic = EpisodicCount(fields=episodic_fields or fields, first_visit=True, resolution=resolution)
        lifelong = NoveltyGain(alpha, fields, hidden, lr, train_share)
        super().__init__(weight, episodic=episodic, lifelong=lifelong, normalize=normalize)


class RIDE(BonusProduct):
    """How far a step moves a learned embedding, over √N of the episode's arrivals (Raileanu et al., 2020).

    Args:
        fields: What the networks read; by default the observation, which is `obs`.
        episodic_fields: What identifies a state; by default `agent_position`, where the task has it.
        resolution: The size of a real value's cells: a share of its bounds' range, or without bounds in its
            own units. By default a twentieth of its range, which is measured if need be.
    """

    name = "ride"

    def __init__(
        self,
        weight: float | None = None,
        *,
        fields: Sequence[str] = (),
        episodic_fields: Sequence[str] = (),
        resolution: float | None = None,
        hidden: Sequence[int] = (64,),
        lr: float = 1e-3,
        train_share: float | None = None,
        normalize: Normalization = "mean",
    ) -> None:
        episodic = EpisodicCount(fields=episodic_fields or fields, resolution=resolution)
        lifelong = Impact(fields=fields, hidden=hidden, lr=lr, train_share=train_share)
        super().__init__(weight, episodic=episodic, lifelong=lifelong, normalize=normalize)
