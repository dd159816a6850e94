"""Python controllers, by their names."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...core.errors import ConfigError, did_you_mean
from ...core.policy import Policy
from ...core.run.directory import RunDirectory
from ...envs.sources import import_module
from ..training.origin import origin_name


def names_controller(base: Any) -> bool:
    """Whether it is written as module:name, and no file has that name."""
    return isinstance(base, str) and bool(re.fullmatch(r"[\w.]+:[\w.]+", base)) and not os.path.exists(base)


def base_name(base: Any) -> str:
    return base if names_controller(base) else origin_name(base)


def controller_of(base: Any) -> Callable[..., Any] | None:
    """None where `base` is a policy, in any form."""
    if not names_controller(base):
        return base if callable(base) and not isinstance(base, Policy) else None
    module_name, _, name = base.partition(":")
    module = import_module(module_name)
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        raise ConfigError(
            f"base: {module_name} has no function or class {name}.{did_you_mean(name, vars(module))}"
        )
    controller: Callable[..., Any] = found
    return controller


def stored_controller(path: Path) -> Callable[..., Any] | None:
    """The controller that the settings of a run name, for the run's folder or one of its policy files."""
    run = RunDirectory.of(path)
    if not run.is_own_policy(path) or not run.config_file.exists():
        return None
    base = run.read_config().get("base")
    return controller_of(base) if names_controller(base) else None
