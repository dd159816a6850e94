"""ETD: a bonus for states that lie far, in time, from all that the episode has visited."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated

import torch
from torch import Tensor, nn

from ...core.errors import ConfigError
from ...core.memory import require_memory
from ...core.reward import RewardContext
from ...core.settings import Positive, PositiveInt, Range, checked
from ...core.spaces import Leaf, tensor_dtype
from ...core.transition import Transition
from ...core.tree import Tree, tree_from_items, tree_get
from ..common.history import History
from ..scaling import Normalization
from .learned import LearnedBonus
from .temporal_distance import TemporalDistance, draw_pairs, least_distance, least_distance_on_host

_SAME_STATE = 1e-3  # a distance below this is rounding error
_MEMORY_STATES, _MEMORY_BYTES = 1000, 256 * 2**20
_HISTORY_ROWS, _HISTORY_STEPS = 32_768, 128
_STEPS_BETWEEN_ROUNDS = 32  # each round of updates must encode the episodes again
_MOST_STEPS_PER_UPDATE = 8
_RECENT_STEPS = 400
_THRESHOLD = 2  # in units of the mean distance over those steps
_ENOUGH_EPISODES = 1000
_ONLY_SINGLE_STEPS = (
    "The bonus etd compares the states within an episode, and this task's episodes have a single step. "
    "Use rnd or global_count."
)


class EpisodeMemory(nn.Module):
    """The distinct states of each running episode, with their codes. A full row forgets its oldest."""

    codes: Tensor
    counts: Tensor
    first_slots: Tensor

    def __init__(self, leaves: Sequence[Leaf], num_envs: int, capacity: int, size: int) -> None:
        super().__init__()
        self.leaves = leaves
        for index, leaf in enumerate(leaves):
            states = torch.zeros(num_envs * capacity, *leaf.shape, dtype=tensor_dtype(leaf.dtype))
            self.register_buffer(f"states_{index}", states)
        self.register_buffer("codes", torch.zeros(num_envs, capacity, size))
        self.register_buffer("counts", torch.zeros(num_envs, dtype=torch.int64))
        self.register_buffer("first_slots", capacity * torch.arange(num_envs), persistent=False)

    def forward(self, states: Tree, codes: Tensor, ended: Tensor) -> Tensor:
        """The least distance from a remembered state, or 0 without any. Then `states` are remembered."""
        if codes.is_cpu:
            arrays = self.codes.numpy(), self.counts.numpy(), codes.contiguous().numpy()
            distance = torch.from_numpy(least_distance_on_host(*arrays))
        else:
            distance = least_distance(self.codes, self.counts, codes)
        is_new = distance > _SAME_STATE
        # A repeated state is written too, but into a slot that the next state will take.
        slots = self.first_slots + self.counts % self.codes.shape[1]
        self.codes.flatten(0, 1).index_copy_(0, slots, codes)
        for leaf, stored in zip(self.leaves, self._states(), strict=True):
            stored.index_copy_(0, slots, tree_get(states, leaf.path).to(stored.dtype))
        self.counts.add_(is_new).mul_(~ended)
        return distance.nan_to_num(posinf=0.0) * is_new

    @torch.no_grad()
    def encode_again(self, network: nn.Module) -> None:
        """Codes from before an update would make every state seem new."""
        slots = torch.arange(self.codes.shape[1], device=self.codes.device)
        filled = (slots < self.counts.unsqueeze(1)).flatten().nonzero()[:, 0]
        if len(filled):
            states = [stored.index_select(0, filled) for stored in self._states()]
            tree = tree_from_items(zip((leaf.path for leaf in self.leaves), states, strict=True))
            self.codes.flatten(0, 1).index_copy_(0, filled, network(tree))

    def _states(self) -> list[Tensor]:
        return [self.get_buffer(f"states_{index}") for index in range(len(self.leaves))]


class ETD(LearnedBonus):
    """The least temporal distance from the episode's earlier states to the new one (Jiang et al., 2025).

    The bonus is what that distance has above twice its recent mean, in units of that mean.

    Args:
        fields: What the networks read; by default the observation, which is `obs`.
        features: The size of a state's code, half of which measures the distance in one direction only.
        discount: The distance learns from states k steps apart, with a probability in proportion to this
            to the power of k.
        batch_size: Pairs of states for each update. The cost grows with its square.
        pairs_per_step: How many pairs are trained on for each step of an environment.
        memory: The most states of an episode that are kept; by default 1,000, or as many as fit in 256 MiB.
    """

    name = "etd"
    preprocessor_of = "embedding.preprocessor"
    network: TemporalDistance
    mean_distance: Tensor
    steps_seen: Tensor

    def __init__(
        self,
        weight: float | None = None,
        *,
        fields: Sequence[str] = (),
        hidden: Sequence[int] = (64,),
        features: int = 32,
        discount: float = 0.99,
        lr: float = 1e-3,
        batch_size: int = 64,
        pairs_per_step: float = 0.125,
        memory: int | None = None,
        normalize: Normalization = "mean",
    ) -> None:
        learning = {"hidden": hidden, "features": features, "lr": lr, "batch_size": batch_size}
        super().__init__(weight, fields=fields, normalize=normalize, **learning)  # type: ignore[arg-type]
        self.discount: float = checked("reward.discount", discount, Annotated[float, Range(0.01, 0.9999)])
        self.pairs_per_step: float = checked("reward.pairs_per_step", pairs_per_step, Positive)
        self.memory = None if memory is None else checked("reward.memory", memory, PositiveInt)
        for key in ("features", "batch_size"):
            if getattr(self, key) < 2:
                raise ConfigError(f"reward.{key} must be at least 2 for etd, got {getattr(self, key)}.")

    def bind(self, context: RewardContext) -> None:
        if context.max_episode_steps == 1:
            raise ConfigError(_ONLY_SINGLE_STEPS)
        require_memory(16 * self.batch_size**2 * self.features, context.device, "ETD", "reward.batch_size")
        super().bind(context)
        self.train_share = None  # `pairs_per_step` takes its place
        state_bytes = sum(leaf.size * tensor_dtype(leaf.dtype).itemsize for leaf in self.view.leaves)
        slot_bytes = context.num_envs * (state_bytes + 4 * self.features)
        capacity = self.memory or max(2, min(_MEMORY_STATES, _MEMORY_BYTES // slot_bytes))
        capacity = min(capacity, context.max_episode_steps or capacity)
        require_memory(capacity * slot_bytes, context.device, "ETD's episodes", "reward.memory")
        self.episodes = EpisodeMemory(self.view.leaves, context.num_envs, capacity, self.features)
        self.register_buffer("mean_distance", torch.zeros(()))
        self.register_buffer("steps_seen", torch.zeros(()))
        self.history = History(max(_HISTORY_ROWS, _HISTORY_STEPS * context.num_envs))

    def build(self, context: RewardContext) -> TemporalDistance:
        return TemporalDistance(self.view.leaves, self.hidden, self.features)

    @torch.no_grad()
    def observe(self, step: Transition) -> Tensor:
        states = self.view.after(step)
        distance: Tensor = self.episodes(states, self.network(states), step.ended)
        # The codes change their scale as they learn, so a distance counts in units of the recent mean.
        self.mean_distance.lerp_(distance.mean(), 1 / self.steps_seen.add_(1).clamp_(max=_RECENT_STEPS))
        return (distance / self.mean_distance).nan_to_num_()

    observe_rollout = LearnedBonus.observe_rollout

    def forget_episodes(self) -> None:
        self.episodes.counts.zero_()
        self.steps_seen.zero_()  # the first rollout may have been observed in other units
        if len(self.history):
            self.history.latest()["ended"].fill_(True)

    def novelty(self, batch: Transition) -> Tensor:
        # Otherwise carrying an object about, which makes a slightly new view at each step, would earn most.
        bonus: Tensor = (batch.note - _THRESHOLD).relu()
        return bonus

    def update(self, rollout: Transition) -> Mapping[str, Tensor | float]:
        length, num_envs = rollout.reward.shape
        self.history.add({"states": self.view.after(rollout), "ended": rollout.ended})
        if self.history.written % _STEPS_BETWEEN_ROUNDS >= length:
            return {}
        rate = max(self.pairs_per_step * num_envs / self.batch_size, 1 / _MOST_STEPS_PER_UPDATE)
        updates = math.ceil(rate * max(length, _STEPS_BETWEEN_ROUNDS))
        ended = self.history.storage["ended"][: len(self.history)].roll(-self.history.written, 0).cpu()
        earlier, later, envs = draw_pairs(ended, updates * self.batch_size, self.discount, self.generator)
        if not len(envs):
            if not self.optimizer.count and ended.all() and ended.numel() > _ENOUGH_EPISODES:
                raise ConfigError(_ONLY_SINGLE_STEPS)
            return {}
        losses = []
        for times, later_times, rows in zip(
            *(each.chunk(updates) for each in (earlier, later, envs)), strict=True
        ):
            pairs = self.history.at(torch.cat([times, later_times]), rows.repeat(2))["states"]
            loss = self.network.loss(pairs)
            self.optimizer.minimize(loss)
            losses.append(loss.detach())
        self.episodes.encode_again(self.network)
        return {f"{self.name}/loss": torch.stack(losses).mean()}
