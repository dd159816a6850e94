"""Whether a task's fields give a model anything to write a reward with."""

import logging
from collections.abc import Mapping, Sequence

from ...core.env import CLOCKS, Env, Field
from ...core.errors import ConfigError
from ...envs.documentation import documentation
from .prompting import raw_observations

logger = logging.getLogger("scoutrl")
_ADD_FIELDS = "Give the task named fields: docs/guides/own-environment.md shows how."


def require_expressive(env: Env, fields: Mapping[str, Field], of_fitness: Sequence[str]) -> None:
    """Call this before any request. What only may be too little is a warning."""
    of_state = fields.keys() - CLOCKS
    if not fields or (not of_state and not CLOCKS.issuperset(of_fitness or [""])):
        left_out = [name for name in env.fields if name not in fields]
        hint = f"Name some of {', '.join(left_out)} with fields=, if a program can use them. " * bool(
            left_out
        )
        raise ConfigError(
            f"No field tells a program anything of the state of {env.name}. {hint}{_ADD_FIELDS}"
        )
    if of_state and of_state <= set(raw_observations(env, fields)) and not documentation(env).observation:
        logger.warning(
            f"The model will see only {', '.join(sorted(of_state))}, and {env.name} does not say what those "
            f"numbers mean. Describe them in task= or in the class's docstring. {_ADD_FIELDS}"
        )
    if hidden := [name for name in of_fitness if name not in fields]:
        logger.warning(
            f"Fitness reads {', '.join(hidden)}, which programs cannot. To allow it, add it to fields=."
        )
