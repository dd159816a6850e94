"""Running a transformers network without reading the same tokens twice."""

from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer

_SPARE_TOKENS = 512


class _RoomyLayer(DynamicLayer):
    """Appends in place. The standard layer copies all its keys and values for every new token."""

    _room: Tensor | None = None

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        keys, values = key_states, value_states
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
        start, width = self.get_seq_length(), keys.shape[-1]
        stop = start + keys.shape[-2]
        if self._room is None or stop > self._room.shape[-2]:
            room = keys.new_empty(*keys.shape[:-2], stop + _SPARE_TOKENS, width + values.shape[-1])
            if self._room is not None:
                room[..., :start, :] = self._room[..., :start, :]
            self._room = room
        self._room[..., start:stop, :width], self._room[..., start:stop, width:] = keys, values
        self.keys, self.values = self._room[..., :stop, :width], self._room[..., :stop, width:]
        return self.keys, self.values


class PrefixCache:
    """A network, and its keys and values for the latest sequence."""

    _tokens: list[int]

    def __init__(self, network: Any) -> None:
        self._network = network
        self._clear()

    @torch.inference_mode()
    def next_logits(self, tokens: list[int]) -> Tensor:
        """The logits of the token after `tokens`. Only what differs from the last call is read."""
        known = self._rewind(tokens[:-1])
        # An interruption leaves the layers at different lengths, so until the end nothing counts as cached.
        self._tokens = []
        unread = torch.tensor([tokens[known:]], device=self._network.device)
        output = self._network(input_ids=unread, cache=self._cache, use_cache=True, logits_to_keep=1)
        self._tokens = list(tokens)
        logits: Tensor = output.logits[0, -1].float().cpu()
        return logits

    def _rewind(self, tokens: list[int]) -> int:
        """Cut the cache back to what it shares with `tokens`, and return that length."""
        pairs = enumerate(zip(self._tokens, tokens, strict=False))
        shared = next((index for index, (a, b) in pairs if a != b), min(len(self._tokens), len(tokens)))
        surplus = len(self._tokens) - shared
        # Sliding windows and recurrent layers have dropped what a rewind would need.
        if not shared or (surplus and not all(isinstance(each, _RoomyLayer) for each in self._cache.layers)):
            self._clear()
            return 0
        if surplus:
            self._cache.crop(-surplus)
        return shared

    def _clear(self) -> None:
        self._tokens, self._cache = [], DynamicCache(config=self._network.config)
        layers = self._cache.layers
        layers[:] = [_RoomyLayer() if type(layer) is DynamicLayer else layer for layer in layers]
