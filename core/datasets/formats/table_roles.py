"""Checking the roles that a table's columns got from their names against their values."""

from collections.abc import Sequence

import numpy as np

from ...errors import ConfigError
from ...tree import Path
from ..leaks import refuse_leaks, shifted_pairs
from ..names import as_key
from ..raw_steps import RawSteps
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
