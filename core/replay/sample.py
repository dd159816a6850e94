"""What a learner gets from replay, and the arithmetic that turns several steps into one."""

from dataclasses import dataclass, field

from torch import Tensor

from ..tree import Tree


@dataclass(frozen=True, kw_only=True)
class Sample:
    """A batch whose target is `reward + discount * value(next_obs)`. It stays valid until the next one."""

    obs: Tree
    action: Tensor
    reward: Tensor
    """The discounted sum over the k <= n steps that were used."""
    next_obs: Tree
    """The true successor of the last step used."""
    fields: dict[str, Tensor] = field(default_factory=dict)
    """The stored fields of `obs`; `next_fields` holds those of `next_obs`."""
    next_fields: dict[str, Tensor] = field(default_factory=dict)
    discount: Tensor
    """gamma**k, or 0 where the episode terminated."""
    weight: Tensor | None = None
    """Importance weights, of which the batch's largest is 1. None under uniform sampling."""
    index: Tensor
    """The serial number of each first step: how many transitions were added before it."""


def n_step_return(
    rewards: Tensor, length: Tensor, terminated: Tensor, powers: Tensor
) -> tuple[Tensor, Tensor]:
    """The discounted sum of the first `length` of `rewards`, (batch, n), and the discount of what follows.

    `terminated` belongs to the last step used, and `powers` holds gamma**0 to gamma**n.
    """
    discount = powers.index_select(0, length).masked_fill_(terminated, 0)
    if rewards.shape[1] == 1:
        return rewards[:, 0], discount
    return (rewards * powers[:-1]).cumsum(1).gather(1, length[:, None] - 1)[:, 0], discount
