"""A network's memory of the episode so far."""

from typing import Literal, TypeAlias

import torch
from torch import Tensor, nn

MemoryKind: TypeAlias = Literal["none", "gru", "lstm"]


class Memory(nn.Module):
    """A recurrent cell whose output is added to its input, so that it starts as no worse than no memory.

    Its state is one tensor of shape (envs, size), and zeros at the start of an episode. Without a cell the
    state is None.
    """

    def __init__(self, kind: MemoryKind, width: int) -> None:
        super().__init__()
        self.kind, self.width = kind, width
        self.size = {"none": 0, "gru": width, "lstm": 2 * width}[kind]
        if kind == "none":
            return
        self.cell = nn.GRUCell(width, width) if kind == "gru" else nn.LSTMCell(width, width)
        # Each cell's second gate keeps the old state. Starting it open lets early cues reach late rewards.
        self.cell.bias_hh.data[width : 2 * width] = 2.0

    def initial_state(self, envs: int, device: torch.device) -> Tensor | None:
        return torch.zeros(envs, self.size, device=device) if self.size else None

    def forward(
        self, inputs: Tensor, state: Tensor | None, starts: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """The outputs, and the state after each input.

        `inputs` is one step of each environment, or with `starts`, (time, envs), a flattened sequence. The
        state is cleared before each step at which an episode starts.
        """
        if state is None:
            return inputs, None
        if starts is None:
            states = self._advance(inputs, state)
        else:
            sequence = []
            for step, carries_on in zip(
                inputs.unflatten(0, starts.shape), (~starts).unsqueeze(2), strict=True
            ):
                state = self._advance(step, state * carries_on)
                sequence.append(state)
            states = torch.cat(sequence)
        return inputs + states[:, : self.width], states

    def _advance(self, inputs: Tensor, state: Tensor) -> Tensor:
        return (
            self.cell(inputs, state)
            if self.kind == "gru"
            else torch.cat(self.cell(inputs, state.chunk(2, 1)), 1)
        )
