"""`scoutrl check`."""

import sys
from collections.abc import Sequence

from omegaconf import DictConfig

from ...core.errors import ConfigError
from ...core.settings import Positive, checked
from ...envs.check import check
from ..hydra_app import resolved, run_verb


def main(arguments: Sequence[str]) -> None:
    run_verb("check", check_environment, arguments)


def check_environment(config: DictConfig) -> None:
    values = resolved(config, "check")
    if values["env"] is None:
        raise ConfigError("Say which environment to check, such as env=CartPole-v1 or env=my_module:MyEnv.")
    limits = {key: checked(key, values[key], Positive) for key in ("seconds", "timeout")}
    report = check(values["env"], values["env_kwargs"], **limits)
    print(report)
    if report.errors:
        sys.exit(1)
