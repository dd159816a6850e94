"""`scoutrl eval`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from ...algos import evaluate, load_policy, record_video
from ...core.errors import ConfigError
from ...core.run_directory import RunDirectory
from ...envs import env_name
from ..hydra_app import resolved, run_verb
from ..registry import build_encoder


def main(arguments: Sequence[str]) -> None:
    run_verb("eval", evaluate_run, arguments)


def evaluate_run(config: DictConfig) -> float:
    values = resolved(config, "eval")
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
        stored = run.read_config()
        if env is None or env_name(env) == stored["env"]:
            bound = (stored.get("env_arguments") or {}).get("keywords", {})
            env, env_kwargs = env or _source(stored) or None, bound | stored["env_kwargs"] | env_kwargs
    if env is None:
        raise ConfigError(
            f"{path} does not say which environment it was trained in. Add env=... to the command."
        )
    return env, env_kwargs


def _source(stored: Mapping[str, Any]) -> str:
    """The run's environment as it was first named: an id that a module registers needs that module."""
    name, module = str(stored["env"]), stored.get("env_module")
    return f"{module}:{name}" if module and ":" not in name else name
