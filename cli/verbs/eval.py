"""`scoutrl eval`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...algos import evaluate, load_policy, record_video
from ...core.errors import ConfigError
from ...core.run.directory import RunDirectory
from ...envs import env_name
from ..hydra_app import verb_main
from ..registry import build_encoder


@verb_main("eval")
def main(values: dict[str, Any]) -> float:
    if values["run"] is None:
        raise ConfigError("Say which run directory or policy file to evaluate, such as run=runs/hopper.")
    path = Path(str(values["run"])).expanduser()
    policy = load_policy(path, encoder=build_encoder(values["encoder"]), near=values["near"])
    run = RunDirectory(path if path.is_dir() else path.parent)
    env, env_kwargs = task_of(path, values["env"], values["env_kwargs"])
    shared = {key: values[key] for key in ("seed", "deterministic", "max_steps")}
    shared["env_kwargs"] = env_kwargs
    if values["video"]:  # first, so that a bad path or a missing renderer costs no waiting
        video = run.path / "video.mp4" if values["video"] is True else Path(str(values["video"])).expanduser()
        record_video(policy, env, video, values["video_episodes"], **shared)
        print(f"Wrote {video}")
    evaluation = evaluate(policy, env, values["episodes"], backend=values["backend"], **shared)
    print(f"{env}: {evaluation}")
    return evaluation.mean


def task_of(path: Path, env: Any, env_kwargs: Any) -> tuple[Any, dict[str, Any]]:
    """The environment and arguments that were asked for, or else those of the run at `path`."""
    run, env_kwargs = RunDirectory(path if path.is_dir() else path.parent), env_kwargs or {}
    if not isinstance(env_kwargs, dict):
        raise ConfigError(f"env_kwargs must map argument names to values, got {env_kwargs!r}.")
    if run.config_file.exists() and (env is None or run.checkpoint_file.exists()):
        env, env_kwargs = stored_task(run.read_config(), env, env_kwargs) or (env, env_kwargs)
    if env is None:
        raise ConfigError(
            f"{path} does not say which environment it was trained in. Add env=... to the command."
        )
    return env, env_kwargs


def stored_task(
    stored: Mapping[str, Any], env: Any, env_kwargs: dict[str, Any]
) -> tuple[Any, dict[str, Any]] | None:
    """`env` and its arguments, filled in from a run's config; None if the run had another environment."""
    if not stored.get("env") or (env is not None and env_name(env) != stored["env"]):
        return None
    name, module = str(stored["env"]), stored.get("env_module")
    source = f"{module}:{name}" if module and ":" not in name else name  # that module registers the id
    bound = (stored.get("env_arguments") or {}).get("keywords", {})
    return env or source, bound | stored["env_kwargs"] | env_kwargs
