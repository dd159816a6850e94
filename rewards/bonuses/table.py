"""Exact counts of keys, in a table of fixed size."""

import logging

import numpy as np
import torch
from torch import Tensor, nn

from ...core.kernels.jit import cpu_kernel
from ...core.memory import require_memory

logger = logging.getLogger("scoutrl")
_BUCKET = 32


class CountTable(nn.Module):
    """Counts up to `capacity` distinct keys other than 0, in 24 bytes for each. Later ones go uncounted.

    A key has one bucket, so that reading has fixed shapes. Buckets are half empty at `capacity`, by when
    about one in 10,000 has overflowed.
    """

    keys: Tensor
    counts: Tensor
    totals: Tensor

    def __init__(self, capacity: int, device: torch.device, setting: str) -> None:
        super().__init__()
        self.capacity, self.setting, self._has_warned = capacity, setting, False
        buckets = -(-2 * capacity // _BUCKET)
        require_memory(12 * buckets * _BUCKET, device, f"A table of {capacity:,} states", setting)
        self.register_buffer("keys", torch.zeros(buckets, _BUCKET, dtype=torch.int64))
        self.register_buffer("counts", torch.zeros(buckets, _BUCKET, dtype=torch.int32))
        self.register_buffer("totals", torch.zeros(2, dtype=torch.int64))

    @property
    def size(self) -> int:
        return int(self.totals[0])

    @property
    def uncounted(self) -> int:
        """The visits to keys for which there was no room."""
        return int(self.totals[1])

    def add(self, keys: Tensor) -> None:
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
        if self.uncounted and not self._has_warned:
            self._has_warned = True
            logger.warning(
                f"The count table is running full at {self.size:,} states: new ones may go uncounted. "
                f"Raise {self.setting}, or count a few named fields."
            )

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
        return (keys >> 24) % len(self.keys)  # the low bits of a linear hash are poorly mixed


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
