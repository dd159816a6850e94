"""A translated program, ready to run on batches."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from ...core.transition import Transition
from .diagnosis import diagnose
from .dtypes import FLOAT32
from .first_layout import upgraded
from .graph import Graph
from .layout import MemoryLayout
from .limits import ProgramError
from .node import Node
from .plan import Plan
from .storing import Stored

Fields: TypeAlias = Mapping[str, Tensor]
_VALUES_AT_ONCE = 2**24


class CompiledProgram:
    """What `compile_reward` returns. Inputs have a leading batch axis, and are all on one device.

    Where Python would have raised (an index out of range, a missing key), every term is NaN.
    """

    def __init__(self, source: str, g: Graph, terms: Mapping[str, Node], memory: Stored) -> None:
        self.source, self.term_names = source, tuple(terms)
        self._terms, self._faults = dict(terms), g.faults
        has_failed = functools.reduce(g.either, [fault.mask for fault in g.faults], g.false)
        table = g.apply("pack", list(terms.values()), (len(terms),), len(terms), FLOAT32, dtype=FLOAT32)
        if has_failed is not g.false:
            table = g.where(has_failed, g.constant(math.nan), table)
        row = memory.row([table])
        self.uses_memory = row is not None  # what is written and never read is dead code
        self._plan = Plan([table] if row is None else [table, row])
        self._layout = MemoryLayout() if row is None else memory.loaded.layout
        self._memory_width = self._layout.width
        read = (node.params for node in self._plan.inputs)
        self.fields: tuple[str, ...] = tuple(
            dict.fromkeys(name for owner, name in read if owner in ("s", "prev"))
        )

    def initial_memory(self, num_envs: int, device: torch.device | str = "cpu") -> Tensor:
        """Empty memories, one in each row. Set a row to zero when its episode ends."""
        memory = torch.zeros(num_envs, self._memory_width, dtype=torch.float64, device=device)
        self._plan.prepare(memory.device)
        return memory

    def restored_memory(self, saved: Tensor) -> Tensor:
        """Memories that this program stored under any release, as it holds them now."""
        return upgraded(saved, self._layout) if saved.dtype == torch.float32 else saved

    def table(
        self,
        s: Fields,
        action: Tensor | None = None,
        prev: Fields | None = None,
        memory: Tensor | None = None,
    ) -> Tensor:
        """`terms` as one tensor of shape (batch, terms)."""
        inputs = self._inputs(s, action, prev, memory)
        given = itertools.chain(inputs, [action, memory], s.values(), (prev or {}).values())
        example = next((each for each in given if each is not None), None)
        if example is None:
            raise ProgramError("the size of the batch is unknown. Pass at least one field, or the action.")
        batch = example.shape[0]
        if any(each.shape[0] != batch for each in inputs):
            raise ProgramError("the fields, the action and the memory must all have the same batch size.")
        table, *row = self._plan.run(inputs, example.device)
        if row and memory is not None:
            memory.copy_(row[0])
        return table if inputs else table.repeat(batch, 1)

    def terms(
        self,
        s: Fields,
        action: Tensor | None = None,
        prev: Fields | None = None,
        memory: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Each term, as float32 of shape (batch,). `memory` is updated in place; None is an empty one."""
        return dict(zip(self.term_names, self.table(s, action, prev, memory).unbind(1), strict=True))

    def __call__(
        self,
        s: Fields,
        action: Tensor | None = None,
        prev: Fields | None = None,
        memory: Tensor | None = None,
    ) -> Tensor:
        """The sum of the terms."""
        return self.table(s, action, prev, memory).sum(1)

    @torch.no_grad()
    def dry_run(
        self, rollout: Transition, memory: Tensor | None = None, *, rows: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Each term for a rollout of shape (time, envs). Raises if one is not finite.

        `memory` is as it was before the rollout, by default empty, and is left unchanged. Outside `rows`, a
        mask of the rollout's shape, terms are 0.
        """
        shape, steps = rollout.reward.shape, self._batches(rollout)
        memory = self.initial_memory(shape[1], rollout.reward.device) if memory is None else memory
        running, ended, parts = memory.clone(), rollout.ended.unsqueeze(2), []
        for t, step in enumerate(steps):
            parts.append(self.table(*step, running if self.uses_memory else None))
            if self.uses_memory:
                running.masked_fill_(ended[t], 0)
        table = torch.cat(parts) if rows is None else torch.cat(parts).masked_fill(~rows.reshape(-1, 1), 0)
        if not table.sum().isfinite() and len(faults := (~table.isfinite()).nonzero()):
            row, column = faults[0].tolist()
            at, row = divmod(row, len(parts[0]))
            running.copy_(memory)
            for t in range(at if self.uses_memory else 0):
                self.table(*steps[t], running)
                running.masked_fill_(ended[t], 0)
            s, action, prev = steps[at]
            inputs = [each[row : row + 1] for each in self._inputs(s, action, prev, running)]
            name, by_node = self.term_names[column], dict(zip(self._plan.inputs, inputs, strict=True))
            raise diagnose(name, self._terms[name], self._faults, by_node, table.device)
        return dict(zip(self.term_names, table.T.reshape(len(self.term_names), *shape), strict=True))

    def _batches(self, rollout: Transition) -> Sequence[tuple[Fields, Tensor, Fields]]:
        """One for each step if there is a memory to carry; otherwise as few as fit."""
        widest = sum(node.size for node in self._plan.nodes if node.value is None)
        rows = rollout.reward.shape[1] if self.uses_memory else max(1, _VALUES_AT_ONCE // max(widest, 1))
        actions = rollout.action.flatten(0, 1).split(rows)
        after, before = (
            {name: fields[name].flatten(0, 1).split(rows) for name in self.fields if name in fields}
            for fields in (rollout.next_fields, rollout.fields)
        )
        return [
            ({name: after[name][at] for name in after}, action, {name: before[name][at] for name in before})
            for at, action in enumerate(actions)
        ]

    def _inputs(
        self, s: Fields, action: Tensor | None, prev: Fields | None, memory: Tensor | None
    ) -> list[Tensor]:
        """What the plan reads."""
        if memory is None and self.uses_memory:
            example = next(iter(s.values()), action)
            memory = None if example is None else self.initial_memory(len(example), example.device)
        if memory is not None and self.uses_memory and memory.dtype != torch.float64:
            raise ProgramError("`memory` must be float64. Make it with initial_memory, or restored_memory.")
        sources = {"s": s, "prev": prev or {}, "action": {"action": action}, "memory": {"memory": memory}}
        inputs = []
        for node in self._plan.inputs:
            owner, name = node.params
            values = sources[owner].get(name)
            if values is None or not values.ndim or values.shape[1:] != node.shape:
                got = "it is missing" if values is None else f"got {tuple(values.shape)}"
                label, shape = name if name == owner else f"{owner}.{name}", ("batch", *node.shape)
                raise ProgramError(
                    f"the program needs {label}, of shape ({', '.join(map(str, shape))}), but {got}."
                )
            inputs.append(values)
        return inputs
