"""The ring on the CPU, where numba does in one call what would take torch dozens.

The kernels copy bytes between addresses. One compiled version thus serves every tree and dtype, and no
tensor is wrapped as an array, which would cost more than the copy itself.
"""

import functools
import inspect
import math
import operator
import pathlib
import struct
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numba
import numpy as np
import torch
from torch import Tensor

from ..kernels.jit import cpu_kernel
from ..kernels.pointers import copy_bytes, single_bytes
from ..memory import require_memory
from ..transition import Transition
from ..tree import Path, tree_get, tree_items, tree_map
from .ring import ENDED, FLAG_BITS, TERMINATED, TRUNCATED, Ring
from .sample import Sample
from .storage import lazy_zeros

_OLDEST, _WRITTEN, _EPISODES = range(3)
_SLOT, _SUCCESSOR = range(2)
_SHORT_ROLLOUT = 64
_SPARE_MEMORY = 0.14
"""What links and final states add to one copy of the data, unless short episodes need more."""
_FEWEST_FINALS = 1 / 20
"""Final states for each transition, where transitions are so small that links use up that allowance."""
_GROWTH = 1.5
_NO_ROLLOUT: tuple[Transition | None, tuple[int, ...], int, Sequence[Tensor]] = (None, (), 0, ())


def _kernel(function: Any) -> Any:
    """Compiled again when the ring's constants change, too."""
    return cpu_kernel(function, pathlib.Path(inspect.getfile(Ring)))


@_kernel
def _write(
    sources: np.ndarray,
    columns: np.ndarray,
    links: np.ndarray,
    survivors: np.ndarray,
    counters: np.ndarray,
    num_envs: int,
    capacity: int,
    first: int,
    items: int,
) -> int:
    """`sources` has an address for each of `columns`, then those of the two flags.

    Returns the item that it stopped at, which is less than `items` if there is no room for its final state.
    """
    slots = len(links)
    for item in range(first, items):
        serial = counters[_WRITTEN]
        counters[_OLDEST] = max(counters[_OLDEST], serial + 1 - capacity)
        slot, successor = serial % slots, (serial + num_envs) % slots
        flags = single_bytes(sources[-2])[item] * TERMINATED + single_bytes(sources[-1])[item] * TRUNCATED
        if flags:
            entry = counters[_EPISODES] % len(survivors)
            if survivors[entry] > counters[_OLDEST] and len(survivors) < capacity:
                return item
            counters[_EPISODES] += 1
            counters[_OLDEST] = max(counters[_OLDEST], survivors[entry])
            survivors[entry] = serial + 1
            successor = slots + entry
        counters[_WRITTEN] += 1
        links[slot] = successor << FLAG_BITS | flags
        for leaf in range(len(columns)):
            start, size, place = columns[leaf, 0], columns[leaf, 1], columns[leaf, 2]
            copy_bytes(
                start + size * (slot if place == _SLOT else successor), sources[leaf] + size * item, size
            )
    return items


@_kernel
def _among_held(bits: np.ndarray, counters: np.ndarray) -> None:
    for item in range(len(bits)):
        bits[item] = counters[_OLDEST] + bits[item] % (counters[_WRITTEN] - counters[_OLDEST])


@numba.extending.register_jitable
def _length(links: np.ndarray, serial: int, written: int, num_envs: int, limit: int) -> int:
    limit = min(limit, (written - 1 - serial) // num_envs + 1)
    slot, length = serial % len(links), 1
    while length < limit and not links[slot] & ENDED:
        slot += num_envs if slot + num_envs < len(links) else num_envs - len(links)
        length += 1
    return length


@_kernel
def _steps_ahead(serials: np.ndarray, links: np.ndarray, written: int, num_envs: int, limit: int) -> Any:
    lengths = np.empty_like(serials)
    for item in range(len(serials)):
        lengths[item] = _length(links, serials[item], written, num_envs, limit)
    return lengths


@_kernel
def _sample(
    serials: np.ndarray,
    links: np.ndarray,
    rewards: np.ndarray,
    written: int,
    num_envs: int,
    powers: np.ndarray,
    columns: np.ndarray,
    targets: np.ndarray,
    reward: np.ndarray,
    discount: np.ndarray,
) -> None:
    rows = np.empty((2, len(serials)), np.int64)
    for item in range(len(serials)):
        rows[_SLOT, item] = serials[item] % len(links)
    for item in range(len(serials)):
        slot, length = rows[_SLOT, item], 1
        total, link = rewards[slot], links[slot]
        while length < len(powers) - 1 and not link & ENDED and serials[item] + length * num_envs < written:
            slot = link >> FLAG_BITS
            total, link = total + powers[length] * rewards[slot], links[slot]
            length += 1
        reward[item], discount[item] = total, 0 if link & TERMINATED else powers[length]
        rows[_SUCCESSOR, item] = link >> FLAG_BITS
    # A column at a time, in a loop short enough for the processor to overlap the cache misses.
    for leaf in range(len(columns)):
        start, size, place = columns[leaf, 0], columns[leaf, 1], columns[leaf, 2]
        for item in range(len(serials)):
            copy_bytes(targets[leaf] + size * item, start + size * rows[place, item], size)


class HostRing(Ring):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._note_addresses()
        self._sources = np.zeros(len(self._paths), np.int64)
        self._set_sources = functools.partial(
            struct.Struct(f"{len(self._paths)}q").pack_into, self._sources.data, 0
        )
        self._leaves, self._last = _leaf_getter(self._paths), _NO_ROLLOUT
        self._shapes: dict[int, list[tuple[Path, tuple[int, ...], torch.dtype]]] = {}
        self._outputs: dict[int, tuple[dict[str, Any], tuple[np.ndarray, ...]]] = {}

    def _note_addresses(self) -> None:
        self._links, self._survivors = self.links.numpy(), self.survivors.numpy()
        self._counters, self._rewards = self.counters.numpy(), self.steps["reward"].numpy()
        # The address, row size and destination of the column that each leaf of a rollout belongs in.
        columns = {path: _describe(each, _SLOT) for path, each in tree_items(self.states | self.steps)}
        for (name, *keys), column in tree_items(self.states):
            columns[f"next_{name}", *keys] = _describe(column, _SUCCESSOR)
        self._paths: list[Path] = [*columns, ("terminated",), ("truncated",)]
        self._write_columns = np.array(list(columns.values()))
        self._sample_paths = [path for path in columns if path[0] in ("obs", "action", "next_obs")]
        self._sample_columns = np.array([columns[path] for path in self._sample_paths])

    def __getstate__(self) -> NoReturn:
        raise TypeError("A copy of a replay buffer would write to the original's memory. Use its state_dict.")

    def __len__(self) -> int:
        return int(self._counters[_WRITTEN] - self._counters[_OLDEST])

    def write(self, rollout: Transition) -> None:
        leaves = self._leaves(rollout)
        checked, addresses, steps, _ = self._last
        # A collector refills one rollout, and checking its leaves again would take longer than the copy.
        if rollout is not checked or tuple(map(Tensor.data_ptr, leaves)) != addresses:
            steps = rollout.reward.shape[0]
            leaves = [
                leaf
                if leaf.dtype is dtype and leaf.shape == shape and leaf.is_cpu and leaf.is_contiguous()
                else self.conform(rollout, path)
                for leaf, (path, shape, dtype) in zip(leaves, self._expected(steps), strict=True)
            ]
            addresses = tuple(map(Tensor.data_ptr, leaves))
            self._set_sources(*addresses)
            # The leaves are kept so that no other tensor gets their addresses; a long rollout is let go.
            self._last = (rollout, addresses, steps, leaves) if steps <= _SHORT_ROLLOUT else _NO_ROLLOUT
        done, items = 0, steps * self.num_envs
        while True:
            ring = self._write_columns, self._links, self._survivors, self._counters, self.num_envs
            if (done := _write(self._sources, *ring, self.capacity, done, items)) == items:
                return
            self._grow_finals()

    def cut(self) -> None:
        entries = (int(self.episodes) + np.arange(self.num_envs)) % self.finals
        if self.finals < self.capacity and self._survivors[entries].max() > self._counters[_OLDEST]:
            self._grow_finals()
        super().cut()

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        bits = torch.empty(count, dtype=torch.int64).random_(generator=generator)
        _among_held(bits.numpy(), self._counters)
        return bits

    def steps_ahead(self, serials: Tensor, limit: int) -> Tensor:
        written = self._counters[_WRITTEN]
        return torch.from_numpy(_steps_ahead(serials.numpy(), self._links, written, self.num_envs, limit))

    def sample(self, serials: Tensor, powers: Tensor) -> Sample:
        count = serials.shape[0]
        outputs, arrays = self._outputs.get(count) or self._allocate_outputs(count)
        _sample(
            serials.numpy(),
            self._links,
            self._rewards,
            self._counters[_WRITTEN],
            self.num_envs,
            powers.numpy(),
            self._sample_columns,
            *arrays,
        )
        return Sample(**outputs, index=serials)

    def _count_finals(self, max_episode_steps: int | None) -> int:
        # The data has two flags of a byte each, where a link takes four. A final state has a survivor.
        spare_bytes = _SPARE_MEMORY * (self.state_bytes + self.step_bytes + 2) - 2
        count = math.ceil(self.capacity * max(spare_bytes / (self.state_bytes + 8), _FEWEST_FINALS))
        if max_episode_steps is not None:
            count = max(count, math.ceil(self.capacity / max_episode_steps) + self.num_envs)
        return min(max(count, self.num_envs), self.capacity)

    def _grow_finals(self) -> None:
        old_count = self.finals
        self._resize_finals(min(math.ceil(_GROWTH * old_count) + self.num_envs, self.capacity))
        self._unwind_finals(old_count)

    def _resize_finals(self, count: int) -> None:
        if count == self.finals:
            return
        slots, finals = self.filled_slots(), min(int(self.episodes), self.finals, count)
        what = "With episodes this short, the replay buffer"
        require_memory((slots + count) * self.state_bytes, self.device, what, "algo.buffer_size")

        def moved(column: Tensor) -> Tensor:
            new = lazy_zeros((self.slots + count, *column.shape[1:]), column.dtype, self.device)
            for rows in (slice(slots), slice(self.slots, self.slots + finals)):
                new[rows] = column[rows]
            return new

        survivors = lazy_zeros((count,), torch.int64, self.device)
        survivors[:finals] = self.survivors[:finals]
        self.states, self.survivors, self.finals = tree_map(moved, self.states), survivors, count
        self._note_addresses()

    def _expected(self, steps: int) -> list[tuple[Path, tuple[int, ...], torch.dtype]]:
        if steps not in self._shapes:
            inputs = [(path, *self.inputs[path]) for path in self._paths]
            self._shapes = {steps: [(path, (steps, *shape), dtype) for path, shape, dtype in inputs]}
        return self._shapes[steps]

    def _allocate_outputs(self, count: int) -> tuple[dict[str, Any], tuple[np.ndarray, ...]]:
        obs, reward = self.states["obs"], self.steps["reward"]
        like = {
            "obs": obs,
            "action": self.steps["action"],
            "reward": reward,
            "next_obs": obs,
            "discount": reward,
        }
        outputs = tree_map(lambda column: column.new_empty(count, *column.shape[1:]), like)
        targets = np.array([tree_get(outputs, path).data_ptr() for path in self._sample_paths])
        self._outputs = {count: (outputs, (targets, outputs["reward"].numpy(), outputs["discount"].numpy()))}
        return self._outputs[count]


def _describe(column: Tensor, place: int) -> tuple[int, int, int]:
    return column.data_ptr(), column.nbytes // len(column), place


def _leaf_getter(paths: list[Path]) -> Callable[[Transition], Sequence[Tensor]]:
    if all(len(path) == 1 for path in paths):
        return operator.attrgetter(*(str(path[0]) for path in paths))
    return lambda rollout: [tree_get(vars(rollout), path) for path in paths]
