"""Exact counts of keys, in a table that grows up to a bound."""

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...core.graphs import release_graphs
from ...core.kernels.jit import cpu_kernel
from ...core.memory import require_memory

logger = logging.getLogger("scoutrl")
_BUCKET = 32
_FIRST_BUCKETS = 1024
_POOR_BITS = 24  # the low bits of a linear hash are poorly mixed


class CountTable(nn.Module):
    """Counts distinct keys other than 0. It doubles as it fills, up to `capacity` keys at 24 bytes each.

    At that bound, a table that `forgets` drops its rarest keys to make room. Any other leaves new keys
    uncounted. A key has one bucket, so that reading has fixed shapes. Buckets are kept half empty, and
    then about one in 10,000 overflows.
    """

    keys: Tensor
    counts: Tensor
    totals: Tensor
    forgets: Tensor

    def __init__(self, capacity: int, device: torch.device, setting: str, *, forgets: bool = False) -> None:
        super().__init__()
        self.capacity, self.setting, self._has_warned = capacity, setting, False
        self.most_buckets = -(-2 * capacity // _BUCKET)
        require_memory(12 * self.most_buckets * _BUCKET, device, f"A table of {capacity:,} states", setting)
        buckets = min(_FIRST_BUCKETS, self.most_buckets)
        self.register_buffer("keys", torch.zeros(buckets, _BUCKET, dtype=torch.int64))
        self.register_buffer("counts", torch.zeros(buckets, _BUCKET, dtype=torch.int32))
        self.register_buffer("totals", torch.zeros(2, dtype=torch.int64))
        self.register_buffer("forgets", torch.tensor(forgets))

    @property
    def size(self) -> int:
        return int(self.totals[0])

    @property
    def uncounted(self) -> int:
        """The visits that found no room, or have been forgotten."""
        return int(self.totals[1])

    def add(self, keys: Tensor) -> None:
        self._make_room(len(keys))
        # Sorted, so that their order does not decide which of them get the last places.
        keys = torch.from_numpy(np.sort(keys.numpy())) if keys.is_cpu else keys.sort().values
        buckets = self._buckets(keys)
        if keys.device.type == "cpu":
            _add(
                *(each.numpy() for each in (self.keys, self.counts, self.totals, buckets, keys)),
                self.capacity,
            )
        else:
            self.add_through_host(keys, buckets)
        if not self._has_warned and self.size == self.capacity:
            self._has_warned = True
            outcome = "it will forget the rarest" if self.forgets else "new ones will go uncounted"
            logger.warning(
                f"The count table is full at {self.size:,} states: {outcome}. "
                f"Raise {self.setting}, or count a few named fields."
            )

    def _make_room(self, arrivals: int) -> None:
        size, buckets = self.size, len(self.keys)
        while buckets < self.most_buckets and 2 * (size + arrivals) > buckets * _BUCKET:
            buckets = min(2 * buckets, self.most_buckets)
        if buckets > len(self.keys):
            self._rebuild(buckets, forget_up_to=0)
        elif size == self.capacity and self.forgets:
            # Most often these were seen once, and so are paid as new states anyway.
            self._rebuild(buckets, forget_up_to=int(self.counts[self.counts > 0].cpu().median()))

    def _rebuild(self, buckets: int, forget_up_to: int) -> None:
        old = [each.cpu().numpy().ravel() for each in (self.keys, self.counts)]
        keys, counts = np.zeros((buckets, _BUCKET), np.int64), np.zeros((buckets, _BUCKET), np.int32)
        size, lost = _move(*old, keys, counts, forget_up_to)
        self.totals.copy_(torch.tensor([size, self.uncounted + lost]))
        self._replace(torch.from_numpy(keys), torch.from_numpy(counts))

    def _replace(self, keys: Tensor, counts: Tensor) -> None:
        self.keys, self.counts = keys.to(self.keys.device), counts.to(self.keys.device)
        release_graphs()

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        state.setdefault(f"{prefix}forgets", torch.tensor(False))  # no table of the first release did
        keys, counts = state[f"{prefix}keys"], state[f"{prefix}counts"]
        if keys.shape != self.keys.shape:
            self._replace(torch.empty_like(keys), torch.empty_like(counts))
        super()._load_from_state_dict(state, prefix, *others)

    def add_through_host(self, keys: Tensor, buckets: Tensor) -> None:
        touched, renumbered = buckets.unique(return_inverse=True)
        host = [each.cpu() for each in (self.keys[touched], self.counts[touched], self.totals)]
        _add(*(each.cpu().numpy() for each in (*host, renumbered, keys)), self.capacity)
        self.keys[touched], self.counts[touched], self.totals[:] = (each.to(keys.device) for each in host)

    def forward(self, keys: Tensor) -> Tensor:
        if not keys.is_cpu:
            return self.read_in_torch(keys)
        arrays = (each.numpy() for each in (self.keys, self.counts, self._buckets(keys), keys.contiguous()))
        return torch.from_numpy(_read(*arrays))

    def read_in_torch(self, keys: Tensor) -> Tensor:
        buckets = self._buckets(keys)
        found = self.keys.index_select(0, buckets) == keys.unsqueeze(1)
        return (self.counts.index_select(0, buckets) * found).amax(1)

    def _buckets(self, keys: Tensor) -> Tensor:
        return (keys >> _POOR_BITS) % len(self.keys)


@cpu_kernel
def _read(table: np.ndarray, counts: np.ndarray, buckets: np.ndarray, keys: np.ndarray) -> np.ndarray:
    found = np.zeros(len(keys), np.int32)
    for index, key in enumerate(keys):
        bucket = buckets[index]
        for slot in range(_BUCKET):
            if table[bucket, slot] == key or table[bucket, slot] == 0:
                found[index] = counts[bucket, slot]
                break
    return found


@cpu_kernel
def _add(
    table: np.ndarray,
    counts: np.ndarray,
    totals: np.ndarray,
    buckets: np.ndarray,
    keys: np.ndarray,
    capacity: int,
) -> None:
    for index, key in enumerate(keys):
        bucket, slot = buckets[index], 0
        while slot < _BUCKET and table[bucket, slot] != key and table[bucket, slot] != 0:
            slot += 1
        if slot == _BUCKET or (table[bucket, slot] == 0 and totals[0] == capacity):
            totals[1] += 1
            continue
        totals[0] += table[bucket, slot] == 0
        table[bucket, slot] = key
        counts[bucket, slot] += counts[bucket, slot] < 2**31 - 1


@cpu_kernel
def _move(
    keys: np.ndarray, counts: np.ndarray, table: np.ndarray, new_counts: np.ndarray, forget_up_to: int
) -> tuple[int, int]:
    """Fill an empty table. Returns how many keys it holds, and the visits of those that were left out."""
    used, lost = np.zeros(len(table), np.int64), 0
    for index, key in enumerate(keys):
        if key == 0:
            continue
        bucket = (key >> _POOR_BITS) % len(table)
        if counts[index] <= forget_up_to or used[bucket] == _BUCKET:
            lost += counts[index]
            continue
        table[bucket, used[bucket]] = key
        new_counts[bucket, used[bucket]] = counts[index]
        used[bucket] += 1
    return used.sum(), lost
