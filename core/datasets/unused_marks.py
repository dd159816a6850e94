"""Refusing a log whose episodes, or their order, show in a column that was read as a mere field."""

import re

import numpy as np

from ..errors import ConfigError
from .motion import interleaved_environments
from .names import FLAGS, MARKERS, as_key
from .record import Record

TRUST = "To go by the file's own marks alone, give columns.trust_ends=true."
_ENDING_WORDS = re.compile(
    r"(^|_)(dones?|term|terminal|terminated|termination|trunc|truncated|truncation|timeout|time_?limit|reset|"
    r"game_?over|finished|ended|eoe|episode|ep|first|last|is_start|is_end|start$|end$)(_|$)"
)
_KIND_WORDS = re.compile(r"trunc|time_?(out|limit)|(^|_)term($|_|ina)|^(masks?|discounts?|continues?)$")
_TIME_LIMIT_WORDS = re.compile(r"trunc|time_?(out|limit)")
_CLOCKS = re.compile(r"t|ts|time|time_?stamp|tick|frame|(time_?)?step(_(idx|no|num|number|count))?|time_m?s")


def other_steps(record: Record, jumps: np.ndarray) -> np.ndarray:
    """Whether each transition has a successor, and reaches it without a jump."""
    others: np.ndarray = record.rows != record.next_rows
    others[jumps] = False
    return others


def _scalar_fields(record: Record) -> dict[str, np.ndarray]:
    return {name: each.reshape(-1) for name, each in record.fields.items() if each.size == len(each)}


def _marker_error(record: Record, name: str, problem: str, roles: tuple[str, ...]) -> ConfigError:
    meanings = {
        "terminated": "it marks terminations",
        "truncated": "it marks time limits",
        "done": "it marks both",
        "not_done": "it is 0 at terminations",
        "first": "it marks first steps",
        "episode": "it labels episodes",
        "step": "it counts steps",
    }
    label = record.origin.labels.get(("fields", name), name)
    names = [label] if isinstance(label, str) else label
    choices = ", ".join(f"{as_key(role, names)} if {meanings[role]}" for role in roles)
    return ConfigError(f"{record.origin.name}: {names[0]} {problem}. Give {choices}. {TRUST}")


def refuse_named_markers(record: Record) -> None:
    """A flag that is named like an ending, and is set in the middle of episodes."""
    is_end = record.terminated | record.truncated
    for name, field in _scalar_fields(record).items():
        if _ENDING_WORDS.search(name) and np.isin(values := field[record.rows], (0, 1)).all():
            is_inverted = values.mean() > 0.5
            is_set = values != is_inverted
            if (is_set & ~is_end).any() and (is_set & ~np.roll(is_end, 1)).any():
                roles = ("not_done",) if is_inverted else ("terminated", "truncated", "done", "first")
                raise _marker_error(record, name, "looks like a mark of where episodes end", roles)


def refuse_hidden_markers(record: Record, jumps: np.ndarray) -> None:
    """A column of any name that does something at every jump, and hardly ever in other steps."""
    others = other_steps(record, jumps)
    for name, field in _scalar_fields(record).items() if len(jumps) > 1 else ():
        now, later = field[record.rows], field[record.next_rows]
        signs = {
            ("terminated", "truncated", "done"): (now == 1) & (later == 0),
            ("first",): (now == 0) & (later == 1),
            ("not_done",): (now == 0) & (later == 1),
            ("episode",): now != later,
            ("step",): later <= now,
        }
        is_flag = np.isin(now, (0, 1)).all()
        for roles, sign in signs.items():
            fits = roles[0] in ("episode", "step") or (
                is_flag and (now.mean() > 0.5) == (roles == ("not_done",))
            )
            if fits and sign[jumps].mean() > 0.9 and sign[others].sum() <= min(len(jumps), others.sum() / 10):
                raise _marker_error(
                    record, name, "changes just where the observations jump, as at a reset", roles
                )


def refuse_interleaving(record: Record) -> None:
    if (count := interleaved_environments(record)) is None:
        return
    advice = f"columns.num_envs={count}"
    for name, field in _scalar_fields(record).items():
        values = field[record.rows]
        if len(set(values[:count])) == count and (values[count:] == values[:-count]).mean() > 0.9:
            advice = as_key("env", [name])
    advice = record.origin.if_mappable(f"If they do, give {advice}. ")
    raise ConfigError(
        f"{record.origin.name}: its rows seem to come from {count} environments in turn. {advice}{TRUST}"
    )


def refuse_unused_endings(record: Record) -> None:
    """A flag that is set only in last steps, where the source does not say which ends are terminations."""
    labels, is_end = record.origin.labels, record.terminated | record.truncated
    has_flag = record.terminated.any() or any((role,) in labels for role in ("terminated", "done"))
    if (has_flag and record.knows_limits) or record.origin.format == "arrays":
        return
    used = [labels[role,] for role in (*FLAGS, *MARKERS) if (role,) in labels]
    found, lengths = [], np.diff(record.episode_starts())
    for name, field in _scalar_fields(record).items():
        values = field[record.rows]
        if labels.get(("fields", name)) in used or not np.isin(values, (0, 1)).all():
            continue
        is_inverted = values.mean() > 0.5
        is_set = values != is_inverted
        if not is_set.any() or (is_set & ~is_end).any():
            continue
        is_everywhere = is_set[:-1].sum() == is_end[:-1].sum()
        if has_flag:
            is_telling = (
                _KIND_WORDS.search(name) and 0 < (is_set & record.terminated).sum() < record.terminated.sum()
            )
        else:
            is_named = _KIND_WORDS.search(name) or _ENDING_WORDS.search(name)
            # A `success` in episodes that all run their full length has ended none of them.
            ends_early = (lengths[is_set[is_end]] < lengths.max()).sum() > 2
            by_values = ends_early and not is_everywhere and is_end.mean() < 0.25
            is_telling = (is_named or by_values) and not _TIME_LIMIT_WORDS.search(name)
        if is_telling:
            found.append((is_everywhere, name, is_inverted))
    if found:
        _, name, is_inverted = min(found)  # one that is set at some ends only says the most
        roles = ("not_done",) if is_inverted else ("terminated", "truncated")
        raise _marker_error(
            record, name, "stands out only in last steps, so it may say how they ended", roles
        )


def refuse_disorder(record: Record) -> None:
    """Without next observations, rows that are shuffled or newest first would be paired wrongly."""
    steps = np.flatnonzero(record.rows != record.next_rows)
    for name, field in _scalar_fields(record).items():
        if _CLOCKS.fullmatch(name):
            advance = field[record.next_rows[steps]] - field[record.rows[steps]]
            if (advance < 0).sum() > max(5, (advance > 0).sum() * 0.6, len(steps) / 100):
                raise ConfigError(
                    f"{record.origin.name}: {record.origin.label(('fields', name))} often runs backwards "
                    f"within an episode. Sort the rows by episode and time, oldest first. {TRUST}"
                )
