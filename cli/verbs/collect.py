"""`scoutrl collect`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...algos import load_policy
from ...algos.collect import collect
from ...algos.loading import load_with_controller
from ...algos.mixture import RANDOM
from ...core.errors import ConfigError
from ...core.run.directory import RunDirectory
from ...envs import env_name
from ..hydra_app import verb_main
from ..registry import build_encoder
from .run_task import stored_task


@verb_main("collect")
def main(values: dict[str, Any]) -> None:
    runs, out, encoder = values.pop("run"), values.pop("out"), build_encoder(values.pop("encoder"))
    if runs in (None, []):
        raise ConfigError("Say which policy acts, such as run=runs/hopper, run=agent.zip or run=random.")
    if out is None:
        raise ConfigError("Say which new folder to write, such as out=data/hopper.")
    names = [str(run) for run in (runs if isinstance(runs, list) else [runs])]
    task = {key: values.pop(key) for key in ("env", "env_kwargs", "wrappers")}
    env, values["env_kwargs"] = stored_task(_config_of_run(names, task["env"]), task)
    policies = [
        name if encoder is None or name == RANDOM else load_with_controller(name, encoder=encoder)
        for name in names
    ]
    print(collect(policies, env, str(out), progress=True, **values).describe())


def _config_of_run(runs: Sequence[str], env: Any) -> dict[str, Any]:
    """That of the first run that was trained in `env`, or else of the first that had any environment."""
    configs = []
    for path in (Path(run).expanduser() for run in runs if run != RANDOM):
        if not path.exists():
            load_policy(path)  # which explains that better than a missing environment would
        run = RunDirectory.of(path)
        if run.config_file.exists() and run.checkpoint_file.exists() and (stored := run.read_config())["env"]:
            configs.append(stored)
    if env is None and not configs:
        raise ConfigError("Say which environment to play in, such as env=Hopper-v5.")
    same = [stored for stored in configs if env is None or stored["env"] == env_name(env)]
    return next(iter(same + configs), {})
