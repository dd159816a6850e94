"""A bonus for states that the episode has not seen yet."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..core.memory import require_memory
from ..core.reward import Reward, RewardContext, field_names
from ..core.seeding import make_generator
from ..core.settings import Count, Positive, checked
from ..core.spaces import observation_leaves
from ..core.transition import Transition
from ..core.tree import tree_get

_MEMORY_WITHOUT_TIME_LIMIT = 1000


class EpisodicCount(Reward):
    """1/√N, where N counts the episode's arrivals at this state, the present one included.

    Args:
        weight: Keep it small: a bonus that outweighs the goal teaches the agent to put the goal off.
        fields: The fields that identify a state. By default, the observation does.
        first_visit: Pay 1 for the first arrival and nothing after it.
        resolution: Real values that round to the same multiple of this are the same state.
        memory: How many of an episode's latest steps are counted; by default, up to the time limit.
    """

    stream = "intrinsic"
    capturable = True
    multipliers: Tensor
    history: Tensor
    length: Tensor

    def __init__(
        self,
        weight: float = 0.005,
        *,
        fields: Sequence[str] = (),
        first_visit: bool = False,
        resolution: float = 0.1,
        memory: int | None = None,
    ) -> None:
        super().__init__(weight)
        self.fields = field_names(fields)
        self.first_visit: bool = checked("reward.first_visit", first_visit, bool)
        self.resolution: float = checked("reward.resolution", resolution, Positive)
        self.memory = None if memory is None else checked("reward.memory", memory, Count)

    def bind(self, context: RewardContext) -> None:
        super().bind(context)
        self.leaves = observation_leaves(context.observation_space)
        shapes = [context.fields[name].shape for name in self.fields] or [leaf.shape for leaf in self.leaves]
        size = sum(torch.Size(shape).numel() for shape in shapes)
        memory = self.memory or context.max_episode_steps or _MEMORY_WITHOUT_TIME_LIMIT
        require_memory(8 * context.num_envs * memory, context.device, "The episodic count", "reward.memory")
        # A state's key is a random linear hash modulo 2⁶⁴; with odd multipliers, collisions are negligible.
        multipliers = 2 * torch.randint(2**62, (size,), generator=make_generator(context.seed)) + 1
        self.register_buffer("multipliers", multipliers)
        self.register_buffer("history", torch.zeros(context.num_envs, memory, dtype=torch.int64))
        self.register_buffer("length", torch.zeros(context.num_envs, 1, dtype=torch.int64))

    def observe(self, step: Transition) -> Tensor:
        parts = [step.next_fields[name] for name in self.fields]
        parts = parts or [tree_get(step.next_obs, leaf.path) for leaf in self.leaves]
        codes = torch.cat([self._discretized(part).reshape(len(part), -1) for part in parts], 1)
        key = 2 * (codes * self.multipliers).sum(1, keepdim=True) + 1  # odd, since 0 marks an empty slot
        self.history.scatter_(1, self.length % self.history.shape[1], key)
        visits = (self.history == key).sum(1)
        ended = step.ended.unsqueeze(1)
        self.history.masked_fill_(ended, 0)
        self.length.add_(1).masked_fill_(ended, 0)
        return visits

    def forget_episodes(self) -> None:
        self.history.zero_()
        self.length.zero_()

    def score(self, batch: Transition) -> Tensor:
        visits: Tensor = batch.note
        return (visits == 1).float() if self.first_visit else visits.float().rsqrt()

    def _discretized(self, values: Tensor) -> Tensor:
        return ((values / self.resolution).round() if values.is_floating_point() else values).long()
