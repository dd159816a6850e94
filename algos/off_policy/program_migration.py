"""Replay that the first release filled under a reward program.

Its compiler gave some programs other values than Python's. So it stored other fields, terms and memories than
today's needs, and they are worked out again from the stored steps, as far as those allow.
"""

import logging
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ...core.replay.ring import ENDED, FLAG_BITS
from ...core.rollout import Collector
from ...core.tree import Path, path_name
from ...rewards.programs import Program
from ...rewards.programs.compiled import CompiledProgram

logger = logging.getLogger("scoutrl")
_REGIONS = ("slots", "finals")


def with_todays_programs(
    replay: Mapping[str, Any], objective: Mapping[str, Any], collector: Collector
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The saved states of the replay and of the objective, as today's programs would have left them."""
    ring, objective = _StoredRing(replay["ring"]), dict(objective)
    missing = ring.keep_fields({name: collector.env.current_fields()[name] for name in collector.fields})
    unneeded, needed = set[str](), set[str]()  # by the stored steps, to be scored
    programs = {name: each for name, each in collector.objective.named_modules() if isinstance(each, Program)}
    for name, reward in programs.items():
        program = reward.program
        path: Path = ("note", *(int(key) for key in name.split(".") if key.isdigit()))
        had_terms = path_name(path, "slots") in ring.parts
        if not program.uses_memory:
            ring.drop(path)
            needed.update(program.fields)
            continue
        terms = ring.terms(path, len(program.term_names))
        if missing.isdisjoint(program.fields):
            memories = ring.score(program, terms, had_terms)
            if memories is not None:
                objective |= dict.fromkeys((f"{name}.memory", f"{name}.memory_before_rollout"), memories)
        else:
            (unneeded if had_terms else needed).update(program.fields)
    unknown = missing - (unneeded - needed)
    if missing:
        outcome = "The replay starts empty" if unknown else "The stored steps keep them"
        logger.warning(
            f"The release that began this run left {', '.join(sorted(missing))} out of the reward program, "
            f"so its rewards may have been wrong. {outcome}; fresh=true would start the whole run again."
        )
    priorities = replay["priorities"]
    if unknown:
        ring.empty()
        if priorities is not None:
            priorities = priorities | {key: torch.zeros_like(priorities[key]) for key in ("leaves", "sums")}
    state = {"layout": ring.layout, "counters": ring.counters, "parts": ring.parts}
    return {"ring": state, "priorities": priorities}, objective


class _StoredRing:
    """A `Ring`'s state, whose columns can be added and dropped."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self.layout, self.parts, self.counters = (
            dict(state["layout"]),
            dict(state["parts"]),
            state["counters"],
        )
        self.num_envs = self.layout["num_envs"]
        self.slots = self.layout["capacity"] + self.num_envs

    def keep_fields(self, fields: Mapping[str, Tensor]) -> set[str]:
        """Hold exactly these. Returns those that were not stored, and are now zeros."""
        stored = {key[len("fields['") : -len("']")] for key in self.layout if key.startswith("fields[")}
        for name in stored - fields.keys():
            self.drop(("fields", name))
        for name in fields.keys() - stored:
            for region, rows in zip(_REGIONS, ("links", "survivors"), strict=True):
                shape = len(self.parts[rows]), *fields[name].shape[1:]
                self._put(("fields", name), region, torch.zeros(shape, dtype=fields[name].dtype))
        return fields.keys() - stored

    def drop(self, path: Path) -> None:
        self.layout.pop(path_name(path[1:], str(path[0])), None)
        for region in _REGIONS:
            self.parts.pop(path_name(path, region), None)

    def terms(self, path: Path, count: int) -> Tensor:
        """The column of a program's terms. If their number has changed, each step keeps its total."""
        terms = torch.zeros(len(self.parts["links"]), count)
        if (stored := self.parts.get(path_name(path, "slots"))) is not None:
            if stored.shape == terms.shape:
                terms.copy_(stored)
            else:
                terms[:, 0] = stored.sum(1)
        self._put(path, "slots", terms)
        return terms

    def score(self, program: CompiledProgram, terms: Tensor, had_terms: bool) -> Tensor | None:
        """Fill `terms`, all episodes side by side. Returns the running ones' memories, if all are known."""
        oldest, written, _ = self.counters.tolist()
        serials, links = torch.arange(oldest, written), self.parts["links"].long()
        has_ended = links[serials % self.slots] & ENDED > 0
        # The oldest episodes may have lost their start. Then their stored terms are the best guess.
        begins = torch.cat([torch.full((self.num_envs,), not (oldest and had_terms)), has_ended])
        serials = serials[begins[: len(serials)]]
        fields = {name: self._states(("fields", name)) for name in program.fields}
        memory, running = program.initial_memory(len(serials)), program.initial_memory(self.num_envs)
        known = int(has_ended[-self.num_envs :].sum())
        while len(serials):
            slots = serials % self.slots
            after, before = (
                {name: values[rows] for name, values in fields.items()}
                for rows in (links[slots] >> FLAG_BITS, slots)
            )
            table = program.table(after, self.parts["slots['action']"][slots], before, memory)
            terms[slots] = table.where(table.isfinite().all(1, keepdim=True), terms[slots])
            goes_on, is_last = links[slots] & ENDED == 0, serials >= written - self.num_envs
            running[serials[goes_on & is_last] % self.num_envs] = memory[goes_on & is_last]
            known += int((goes_on & is_last).sum())
            serials, memory = serials[goes_on & ~is_last] + self.num_envs, memory[goes_on & ~is_last]
        return running if known == self.num_envs else None

    def empty(self) -> None:
        self.parts = {name: rows[:0] for name, rows in self.parts.items()}
        self.counters = torch.zeros_like(self.counters)

    def _states(self, path: Path) -> Tensor:
        """Numbered as the links number them."""
        slots, finals = (self.parts[path_name(path, region)] for region in _REGIONS)
        return torch.cat([slots, slots.new_zeros(self.slots - len(slots), *slots.shape[1:]), finals])

    def _put(self, path: Path, region: str, rows: Tensor) -> None:
        self.parts[path_name(path, region)] = rows
        self.layout[path_name(path[1:], str(path[0]))] = f"{rows.dtype} {list(rows.shape[1:])}"
