"""Checking the roles that a table's columns got from their names against their values."""

from collections.abc import Sequence

import numpy as np

from ...errors import ConfigError
from ...tree import Path
from ..leaks import refuse_leaks, shifted_pairs
from ..names import as_key, normal
from ..raw_steps import RawSteps, last_rows
from ..record import listed
from .table_columns import ColumnRoles


def settle_roles(raw: RawSteps, header: Sequence[str], roles: ColumnRoles) -> None:
    """Find the next observation among doubtful columns, and refuse what remains unclear."""
    observed = _by_name(raw, header, roles, "obs")
    fields = _by_name(raw, header, roles, "fields") if any(roles.doubtful.values()) else {}
    for role, indices in roles.doubtful.items():
        # A doubtful column of text is no longer among the fields, and was never a part.
        odd = {header[index]: fields[header[index]] for index in indices if header[index] in fields}
        if odd and not (role == "obs" and _take_successors(raw, observed, odd)):
            sure = list(observed) if role == "obs" else [header[index] for index in roles.parts["action",]]
            both = [name for name in header if name in odd or name in sure]
            raise ConfigError(
                f"{raw.origin.name}: {listed(list(odd))} may or may not belong to the "
                f"{'observation' if role == 'obs' else role}. Give {as_key(role, sure)} if not, or else "
                f"{as_key(role, both)}."
            )
    if not roles.columns.names_each("obs"):
        refuse_leaks(raw, observed)
    if raw.next_obs and "next_obs" not in roles.columns.parts:
        _refuse_false_successors(raw, observed, header, roles)


def _refuse_false_successors(
    raw: RawSteps, observed: dict[str, np.ndarray], header: Sequence[str], roles: ColumnRoles
) -> None:
    """Columns that are named like the next observation, but whose values are something else."""
    names = [header[index] for key, each in roles.parts.items() if key[0] == "next_obs" for index in each]
    rows = np.flatnonzero(~last_rows(raw))[:1000]
    if not names or len(rows) < 8 or list(raw.obs) != [()] or raw.obs[()].shape != raw.next_obs[()].shape:
        return
    now, claimed, later = raw.obs[()][rows], raw.next_obs[()][rows], raw.obs[()][rows + 1]
    if (claimed == now).all() and (later != now).any():
        raise ConfigError(
            f"{raw.origin.name}: {listed(names)} always repeat the observation in their own row, as when a "
            "logger keeps an array that the environment overwrites. Ignore them with columns.next_obs=null."
        )
    # `obs_new_cases` beside `obs_cases`. Only the rows of an episode are known to follow one another.
    is_vague = raw.starts is not None and not any("next" in normal(name) for name in names)
    if is_vague and np.median(np.abs(claimed - later.astype(float))) > np.median(
        np.abs(later - now.astype(float))
    ):
        raise ConfigError(
            f"{raw.origin.name}: {listed(names)} are named like the next observation, but the following rows "
            f"do not hold their values. If they are, give {as_key('next_obs', names)}. If they were known "
            f"when the action was chosen, give {as_key('obs', [*observed, *names])}."
        )


def _by_name(raw: RawSteps, header: Sequence[str], roles: ColumnRoles, root: str) -> dict[str, np.ndarray]:
    arrays: dict[Path, np.ndarray] = (
        raw.obs if root == "obs" else {(name,): each for name, each in raw.fields.items()}
    )
    named = {}
    for path, values in arrays.items():
        names = [header[index] for index in roles.parts[root, *path]]
        if len(names) == 1:
            named[names[0]] = values
        else:  # several columns of arrays are taken to be equally wide
            named |= dict(zip(names, np.array_split(values, len(names), axis=1), strict=True))
    return {name: each[:, 0] if each.shape[1:] == (1,) else each for name, each in named.items()}


def _take_successors(raw: RawSteps, observed: dict[str, np.ndarray], odd: dict[str, np.ndarray]) -> bool:
    """Where each observed column is foretold by one of the `odd` ones, those are the next observation."""
    following = {lag: lead for lead, lag in shifted_pairs(raw, observed | odd).items() if lead in odd}
    is_complete = following.keys() == observed.keys() and set(following.values()) == odd.keys()
    if not is_complete or raw.next_obs or list(raw.obs) != [()]:
        return False
    names = [following[name] for name in observed]
    raw.next_obs = {(): np.column_stack([odd[name] for name in names]).reshape(raw.obs[()].shape)}
    raw.origin.labels["next_obs",] = names
    for key in [key for key in raw.origin.labels if key[0] == "fields" and raw.origin.label(key, 0) in odd]:
        del raw.fields[str(key[1])]
    raw.notes.append(
        f"These hold the following row's observation, and were taken for the next: {listed(names)}."
    )
    return True
