"""`scoutrl collect`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...algos import load_policy
from ...algos.collect import RANDOM, collect
from ...core.errors import ConfigError
from ...core.run.directory import RunDirectory
from ...envs.factory import keyword_arguments
from ..hydra_app import verb_main
from ..registry import build_encoder
from .eval import stored_task


@verb_main("collect")
def main(values: dict[str, Any]) -> None:
    runs, out, encoder = values.pop("run"), values.pop("out"), build_encoder(values.pop("encoder"))
    if runs in (None, []):
        raise ConfigError("Say which policy acts, such as run=runs/hopper, run=agent.zip or run=random.")
    if out is None:
        raise ConfigError("Say which new folder to write, such as out=data/hopper.")
    names = [str(run) for run in (runs if isinstance(runs, list) else [runs])]
    env, values["env_kwargs"] = _environment(
        names, values.pop("env"), keyword_arguments(values["env_kwargs"])
    )
    policies = [
        name if encoder is None or name == RANDOM else load_policy(name, encoder=encoder) for name in names
    ]
    print(collect(policies, env, str(out), progress=True, **values).describe())


def _environment(runs: Sequence[str], env: Any, env_kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The environment and its arguments, filled in from the first run that was trained in it."""
    for path in (Path(run).expanduser() for run in runs if run != RANDOM):
        if not path.exists():
            load_policy(path)  # which explains that better than a missing environment would
        run = RunDirectory(path if path.is_dir() else path.parent)
        stored = run.read_config() if run.config_file.exists() and run.checkpoint_file.exists() else {}
        if task := stored_task(stored, env, env_kwargs):
            return task
    if env is None:
        raise ConfigError("Say which environment to play in, such as env=Hopper-v5.")
    return env, env_kwargs
