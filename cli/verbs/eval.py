"""`scoutrl eval`."""

import json
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from ...algos import evaluate, record_video
from ...algos.loading import load_with_controller
from ...algos.training.evaluation import Evaluation
from ...algos.training.evaluations import evaluation_summary
from ...algos.training.identity import task_record
from ...core.errors import ConfigError, StorageError
from ...core.run.digests import digest_of
from ...core.run.directory import RunDirectory
from ...core.run.stored_evaluations import StoredEvaluations
from ...core.settings import PositiveInt, checked, plain
from ...envs import env_name
from ...envs.gymnasium.wrappers import wrapper_text
from ..hydra_app import verb_main
from ..registry import build_encoder
from .run_task import task_of

logger = logging.getLogger("scoutrl")


@verb_main("eval")
def main(values: dict[str, Any]) -> float:
    if values["run"] is None:
        raise ConfigError("Say which run directory or policy file to evaluate, such as run=runs/hopper.")
    path = Path(str(values["run"])).expanduser()
    run = RunDirectory.of(path)
    steps = run.read_summary().get("steps")  # before the policy: the run may still be training
    policy = load_with_controller(path, encoder=build_encoder(values["encoder"]), near=values["near"])
    split = checked("split", values["split"], Literal["eval", "train"])
    env, env_kwargs = task_of(path, values, for_evaluation=split == "eval")
    shared = {key: values[key] for key in ("seed", "deterministic", "max_steps")}
    settings = _settings(path, values, task_record(env_name(env), env, env_kwargs))

    is_in_run = steps is not None and run.config_file.exists() and settings["policy"].endswith(".pt")
    is_stored = checked("store", values["store"], bool) and is_in_run
    stored = StoredEvaluations(run)
    name = _default_name(settings) if values["name"] is None else str(values["name"])
    if is_stored:
        stored.require_free(name, settings)
    elif values["name"] is not None:
        cause = "store=false stores nothing" if is_in_run else f"{path} is not in a run directory"
        raise ConfigError(f"name= is for storing the result in a run, but {cause}.")

    if values["video"]:  # first, so that a bad path or a missing renderer costs no waiting
        video = run.path / "video.mp4" if values["video"] is True else Path(str(values["video"])).expanduser()
        record_video(policy, env, video, values["video_episodes"], env_kwargs=env_kwargs, **shared)
        print(f"Wrote {video}")
    evaluation = evaluate(
        policy, env, values["episodes"], backend=values["backend"], env_kwargs=env_kwargs, **shared
    )
    print(f"{_task_text(settings)}: {evaluation}")
    if is_stored:
        _store(stored, name, {"settings": settings, "steps": steps}, evaluation)
    return evaluation.mean


def _settings(path: Path, values: Mapping[str, Any], task: Mapping[str, Any]) -> dict[str, Any]:
    """All that decides the result, besides the policy's weights."""
    settings = {
        "policy": "policy.pt" if path.is_dir() else path.name,
        **task,
        "episodes": checked("episodes", values["episodes"], PositiveInt),
        **{key: values[key] for key in ("near", "seed", "deterministic", "max_steps", "backend")},
    }
    chosen = {key: value for key, value in plain(settings).items() if value not in (None, {})}
    return dict(json.loads(json.dumps(chosen)))


def _task_text(settings: Mapping[str, Any]) -> str:
    arguments = (f"{key}={value}" for key, value in settings.get("env_kwargs", {}).items())
    return " ".join([settings["env"], *arguments, *map(wrapper_text, settings.get("wrappers", ()))])


def _default_name(settings: Mapping[str, Any]) -> str:
    """It is the same in every run that is evaluated in this way, so that a report can ask for it."""
    task = re.sub(r"[^\w.=+-]+", "_", _task_text(settings))[:60].strip("_.=+-")
    return f"{task}-{digest_of(settings)[:8]}"


def _store(stored: StoredEvaluations, name: str, head: Mapping[str, Any], evaluation: Evaluation) -> None:
    episodes = {"returns": list(evaluation.returns), "lengths": list(evaluation.lengths)}
    results = evaluation_summary(evaluation, greedy=evaluation.deterministic) | episodes
    try:
        logger.info(f"Stored as {stored.write(name, {**head, **results})}.")
    except StorageError as error:  # somebody else's run can still be evaluated
        logger.warning(f"The result is not stored. {error}")
