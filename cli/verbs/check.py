"""`scoutrl check`."""

import sys
from typing import Any

from ...core.errors import ConfigError
from ...core.settings import Positive, checked
from ...envs.check import check
from ..hydra_app import verb_main


@verb_main("check")
def main(values: dict[str, Any]) -> None:
    if values["env"] is None:
        raise ConfigError("Say which environment to check, such as env=CartPole-v1 or env=my_module:MyEnv.")
    limits = {key: checked(key, values[key], Positive) for key in ("seconds", "timeout")}
    report = check(values["env"], values["env_kwargs"], wrappers=values["wrappers"], **limits)
    print(report)
    if report.errors:
        sys.exit(1)
