"""The storage of replay, in torch operations that have fixed shapes and never leave the device.

Transitions are numbered as they arrive, so the step after `serial` in the same environment is
`serial + num_envs`. Those from `oldest` up to `written` are held, each in the slot `serial % slots`.

A state (an observation and its fields) is stored once. The successor of a transition is the state in
its next step's slot, unless the episode ended: then it is one of the final states, a second ring
that follows the slots in the same tensors. Here that ring has room for every transition to end an episode,
since a CUDA graph needs tensors that stay. `HostRing` starts with a small one, and lets it grow.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..errors import ConfigError
from ..memory import require_memory
from ..transition import Transition
from ..tree import Path, Tree, path_name, tree_get, tree_items, tree_map
from .sample import Sample, n_step_return
from .storage import lazy_zeros, own_storage, put, restore, take

# A link is an int32: the row of the transition's successor, followed by two flags.
TERMINATED, TRUNCATED, ENDED, FLAG_BITS = 1, 2, 3, 2
_MOST_ROWS = 2 ** (31 - FLAG_BITS)


class Ring:
    def __init__(
        self,
        capacity: int,
        example: Transition,
        max_episode_steps: int | None,
        extra_bytes: int = 0,
        history: int = 0,
    ) -> None:
        """`extra_bytes` is what the owner will allocate besides, so that a refusal gives the whole size.

        The slots of `history` steps before the oldest transition are left as they are.
        """
        self.history = history
        self.capacity, self.num_envs, self.device = capacity, len(example.reward), example.reward.device
        if capacity < self.num_envs:
            raise ConfigError(
                f"algo.buffer_size must be at least num_envs ({self.num_envs}), got {capacity}."
            )
        state = {"obs": example.obs, "fields": example.fields}
        step = {"action": example.action, "reward": example.reward.float(), "note": example.note}
        self.state_bytes, self.step_bytes = _row_bytes(state), _row_bytes(step)
        # One step more than the capacity, for the successors of the newest transitions.
        self.slots = capacity + (1 + history) * self.num_envs
        self.finals = self._count_finals(max_episode_steps)
        what = f"A replay buffer of {capacity:,} transitions"
        require_memory(self.nbytes + extra_bytes, self.device, what, "algo.buffer_size")
        if self.slots + capacity > _MOST_ROWS:
            raise ConfigError(f"{what} has more than {_MOST_ROWS:,} rows. Lower algo.buffer_size.")

        self.states = self._allocate(state, self.slots + self.finals)
        self.steps = self._allocate(step, self.slots)
        self.links = lazy_zeros((self.slots,), torch.int32, self.device)
        # For each final state, the serial number after its transition's. It is in use up to that `oldest`.
        self.survivors = lazy_zeros((self.finals,), torch.int64, self.device)
        self.counters = torch.zeros(3, dtype=torch.int64, device=self.device)
        self.oldest, self.written, self.episodes = self.counters
        # The path, shape and dtype of each leaf of one step of a rollout.
        reference = vars(example) | step | {"terminated": example.ended, "truncated": example.ended}
        self.inputs: dict[Path, tuple[torch.Size, torch.dtype]] = {
            path: (leaf.shape, leaf.dtype)
            for path, leaf in tree_items(reference | {"next_obs": example.obs, "next_fields": example.fields})
        }

    @property
    def nbytes(self) -> int:
        return self.slots * (self.state_bytes + self.step_bytes + 4) + self.finals * (self.state_bytes + 8)

    def __len__(self) -> int:
        return int(self.written - self.oldest)

    @torch.no_grad()
    def write(self, rollout: Transition) -> None:
        leaves = {path: self.conform(rollout, path) for path in self.inputs}
        # No part may write to the same row twice.
        span = self.finals // self.num_envs
        for start in range(0, len(rollout.reward), span):
            self._write({path: leaf[start : start + span].flatten(0, 1) for path, leaf in leaves.items()})

    def conform(self, rollout: Transition, path: Path) -> Tensor:
        """One leaf of a rollout, contiguous and of the stored dtype and device."""
        leaf, (shape, dtype) = tree_get(vars(rollout), path), self.inputs[path]
        if leaf.shape != (len(rollout.reward), *shape):
            raise ValueError(
                f"{path_name(path[1:], str(path[0]))} has shape {tuple(leaf.shape)}, "
                f"but this buffer takes (time, {', '.join(map(str, shape))})."
            )
        return leaf.to(self.device, dtype).contiguous()

    def cut(self) -> None:
        serials = self.newest(self.num_envs)
        slots = serials % self.slots
        links = self.links[slots]
        running, successors = links & ENDED == 0, links >> FLAG_BITS
        rows = torch.where(running, self._claim_finals(serials, running), successors)
        for _, column in tree_items(self.states):
            put(column, rows, take(column, successors))
        self.links[slots] = torch.where(running, rows << FLAG_BITS | TRUNCATED, links).int()

    def newest(self, count: int) -> Tensor:
        """The serial numbers of the last `count` transitions."""
        return self.written + torch.arange(-count, 0, device=self.device)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """Serial numbers, uniformly among those held."""
        # The bounds of `randint` would be frozen into a graph. With 63 bits, the remainder is as uniform.
        bits = torch.empty(count, dtype=torch.int64, device=self.device).random_(generator=generator)
        return bits.remainder_(self.written - self.oldest).add_(self.oldest)

    def read(self, serials: Tensor) -> Transition:
        slots = serials % self.slots
        links = self.links.index_select(0, slots)
        successor = take(self.states, links >> FLAG_BITS)
        return Transition(
            **take(self.states, slots),
            **take(self.steps, slots),
            next_obs=successor["obs"],
            next_fields=successor["fields"],
            terminated=(links & TERMINATED).bool(),
            truncated=(links & TRUNCATED).bool(),
        )

    def next_obs(self, serials: Tensor, key: str) -> Tensor:
        """One entry of the successors' Dict observations."""
        return take(self.states["obs"][key], self.links[serials % self.slots] >> FLAG_BITS)

    def steps_ahead(self, serials: Tensor, limit: int) -> Tensor:
        """How many steps of its episode are held from each transition on: from 1 up to `limit`."""
        if limit == 1:
            return torch.ones_like(serials)
        steps = serials[:, None] + torch.arange(limit - 1, device=self.device) * self.num_envs
        continues = (self.links[steps % self.slots] & ENDED == 0) & (steps < self.written - self.num_envs)
        return continues.cumprod(1).sum(1) + 1

    def windows(self, serials: Tensor, length: Tensor, n_step: int) -> Tensor:
        """The serial numbers of `length` successive steps, shape (batch, n_step), padded with the last."""
        if n_step == 1:
            return serials[:, None]
        offsets = torch.arange(n_step, device=self.device).minimum(length[:, None] - 1)
        return serials[:, None].add(offsets, alpha=self.num_envs)

    def sample(self, serials: Tensor, powers: Tensor) -> Sample:
        """n-step transitions with the stored rewards. `powers` holds gamma**0 to gamma**n."""
        n_step = len(powers) - 1
        length = self.steps_ahead(serials, n_step)
        slots = self.windows(serials, length, n_step) % self.slots
        links = self.links.index_select(0, slots[:, -1])
        reward, discount = n_step_return(
            self.steps["reward"][slots], length, (links & TERMINATED).bool(), powers
        )
        return Sample(
            obs=take(self.states["obs"], slots[:, 0]),
            action=take(self.steps["action"], slots[:, 0]),
            reward=reward,
            next_obs=take(self.states["obs"], links >> FLAG_BITS),
            discount=discount,
            index=serials,
        )

    def filled_slots(self) -> int:
        return min(int(self.written) + self.num_envs, self.slots)

    def state_dict(self) -> dict[str, Any]:
        parts = {name: own_storage(rows[:filled]) for name, (rows, filled) in self._parts().items()}
        return {"layout": self._layout(), "counters": self.counters, "parts": parts}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        finals = state["layout"]["finals"]
        if state["layout"] != self._layout() | {"finals": finals}:
            raise ConfigError(
                f"The saved replay buffer has {state['layout']}; this one has {self._layout()}."
            )
        self._resize_finals(finals)
        for name, (rows, filled) in self._parts().items():
            restore(rows, state["parts"][name], filled)
        self.counters.copy_(state["counters"])
        if finals < self.finals:
            self._unwind_finals(finals)

    def _resize_finals(self, count: int) -> None:
        """Have room for `count` final states, each in the row that it has. This ring always has enough."""

    def _unwind_finals(self, old_count: int) -> None:
        """Put the oldest first, so that a ring of `old_count` final states can go on as a larger one."""
        if int(self.episodes) < old_count:
            return
        shift = int(self.episodes) % old_count
        for rows in (self.survivors, *(column[self.slots :] for _, column in tree_items(self.states))):
            put(rows, torch.arange(old_count, device=self.device).roll(shift), rows[:old_count].clone())
        links = self.links[: self.filled_slots()]
        entries = ((links >> FLAG_BITS) - self.slots - shift) % old_count
        links.copy_(
            torch.where(links & ENDED > 0, (entries + self.slots) << FLAG_BITS | links & ENDED, links)
        )
        self.episodes.fill_(old_count)

    def _count_finals(self, max_episode_steps: int | None) -> int:
        return self.capacity

    def _allocate(self, example: Tree, rows: int) -> Tree:
        return tree_map(lambda leaf: lazy_zeros((rows, *leaf.shape[1:]), leaf.dtype, self.device), example)

    def _write(self, leaves: Mapping[Path, Tensor]) -> None:
        terminated, truncated = leaves["terminated",], leaves["truncated",]
        ended = terminated | truncated
        self.written += len(ended)
        self.oldest.clamp_(min=self.written - self.capacity)
        serials = self.newest(len(ended))
        slots = serials % self.slots
        successors = torch.where(
            ended, self._claim_finals(serials, ended), (serials + self.num_envs) % self.slots
        )
        for (name, *keys), column in tree_items(self.states):
            put(column, successors, leaves[f"next_{name}", *keys])
            put(column, slots, leaves[name, *keys])
        for path, column in tree_items(self.steps):
            put(column, slots, leaves[path])
        put(self.links, slots, (successors << FLAG_BITS | truncated * TRUNCATED | terminated).int())

    def _claim_finals(self, serials: Tensor, ended: Tensor) -> Tensor:
        """The rows for the final states of the transitions that have `ended`; arbitrary for the others."""
        entries = (self.episodes - 1 + ended.cumsum(0)) % self.finals
        self.episodes += ended.sum()
        self.oldest.clamp_(min=(self.survivors[entries] * ended).max())
        self.survivors.scatter_reduce_(0, entries, (serials + 1) * ended, "amax")
        return entries + self.slots

    def _parts(self) -> dict[str, tuple[Tensor, int]]:
        """Each run of rows that fills from its start, and how many of them have been written."""
        slots, finals = self.filled_slots(), min(int(self.episodes), self.finals)
        parts = {"links": (self.links, slots), "survivors": (self.survivors, finals)}
        for path, column in tree_items(self.states | self.steps):
            parts[path_name(path, "slots")] = column, slots
        for path, column in tree_items(self.states):
            parts[path_name(path, "finals")] = column[self.slots :], finals
        return parts

    def _layout(self) -> dict[str, Any]:
        leaves = {
            path_name(path[1:], str(path[0])): f"{column.dtype} {list(column.shape[1:])}"
            for path, column in tree_items(self.states | self.steps)
        }
        history = {"history": self.history} if self.history else {}
        return {
            "capacity": self.capacity,
            "num_envs": self.num_envs,
            "finals": self.finals,
            **history,
            **leaves,
        }


def _row_bytes(tree: Tree) -> int:
    return sum(leaf.nbytes // len(leaf) for _, leaf in tree_items(tree))
