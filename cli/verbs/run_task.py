"""The task that a verb plays in: that of a stored run, with whatever the command changes."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...core.errors import ConfigError
from ...core.run.directory import RunDirectory
from ...core.settings import is_recorded_by_name
from ...envs import env_name
from ...envs.factory import added_arguments, keyword_arguments, task_arguments
from ...envs.gymnasium.grid_views import views_among
from ...envs.gymnasium.level_seeds import level_overlap
from ...envs.gymnasium.wrappers import KEY as WRAPPERS
from ...envs.gymnasium.wrappers import wrapper_text

logger = logging.getLogger("scoutrl")


def task_of(path: Path, values: Mapping[str, Any], *, for_evaluation: bool = False) -> tuple[Any, Any]:
    """The environment and its arguments, from a verb's `env`, `env_kwargs` and `wrappers` and the run."""
    run = RunDirectory.of(path)
    is_run = run.config_file.exists() and (values["env"] is None or run.checkpoint_file.exists())
    stored = run.read_config() if is_run else {}
    if values["env"] is None and not stored.get("env"):
        raise ConfigError(
            f"{path} does not say which environment it was trained in. Add env=... to the command."
        )
    env, kwargs = stored_task(stored, values, for_evaluation=for_evaluation)
    overlap = level_overlap(stored.get("env_kwargs", {}), kwargs)
    if overlap and env_name(env) == stored["env"]:  # no error: one may want to watch a level of training
        logger.warning(overlap)
    return env, kwargs


def stored_task(
    stored: Mapping[str, Any], values: Mapping[str, Any], *, for_evaluation: bool = False
) -> tuple[Any, dict[str, Any]]:
    """A run's arguments belong to its own environment, but its wrappers and views to the policy."""
    env, kwargs, wrappers = values["env"], keyword_arguments(values["env_kwargs"]), values["wrappers"]
    order = ("eval_", "") if for_evaluation else ("", "eval_")
    prefixes = [each for each in order if stored.get(f"{each}env")]
    matching = [each for each in prefixes if env is None or env_name(env) == stored[f"{each}env"]]
    prefix = next(iter(matching), "")
    if matching:
        name, module = str(stored[f"{prefix}env"]), stored.get(f"{prefix}env_module")
        bound = stored.get(f"{prefix}env_arguments") or {}
        if env is None and bound.get("positional"):
            raise ConfigError(
                f"The run built {name} with the positional arguments {bound['positional']}, which a command "
                "cannot pass. Add env=... with env_kwargs.NAME=..., or do this in Python."
            )
        env = env or (f"{module}:{name}" if module and ":" not in name else name)  # it registers the id
        kwargs = added_arguments(bound.get("keywords", {}) | stored[f"{prefix}env_kwargs"], kwargs)
    else:
        kwargs = views_among(stored.get("env_kwargs", {})) | kwargs
    if wrappers is None and WRAPPERS not in kwargs:
        wrappers = stored.get(f"{prefix}wrappers") or []
        for entry in filter(is_recorded_by_name, wrappers):
            raise ConfigError(
                f"The run was trained under the wrapper {wrapper_text(entry)}, whose code it does not hold. "
                "List its wrappers with wrappers=[module:Name], or do this in Python."
            )
    return task_arguments(env, kwargs, wrappers)
