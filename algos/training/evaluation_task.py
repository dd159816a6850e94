"""A task to evaluate on that is not the one of training."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import gymnasium as gym

from ...core.env import Env
from ...core.errors import ConfigError
from ...core.policy import Policy
from ...core.seeding import GlobalGenerators
from ...envs import env_name
from ...envs.borrowing import batch_for_playing
from ...envs.factory import added_arguments, task_arguments
from ...envs.gymnasium.grid_views import views_among
from ...envs.gymnasium.level_seeds import level_overlap
from ...envs.gymnasium.wrappers import KEY as WRAPPERS
from ...envs.sources import resolve
from .evaluation import Evaluation, evaluate
from .identity import task_record
from .video import record_video

_VIDEO_STEPS = 1000


@dataclass(frozen=True)
class EvaluationTask:
    source: Any
    kwargs: dict[str, Any]

    @classmethod
    def of(
        cls,
        env: Any,
        env_kwargs: Mapping[str, Any],
        wrappers: Any,
        *,
        eval_env: Any,
        eval_env_kwargs: Mapping[str, Any] | None,
        eval_wrappers: Any,
    ) -> Self | None:
        """None if a run is evaluated on its own task.

        `env` and `env_kwargs` are from `task_arguments`, and `wrappers` is as the user gave it.
        """
        if eval_env is None and eval_env_kwargs in (None, {}) and eval_wrappers is None:
            return None
        if not isinstance(eval_env_kwargs, Mapping | None):
            raise ConfigError(f"eval_env_kwargs must map argument names to values, got {eval_env_kwargs!r}.")
        if isinstance(env, Env):
            env, env_kwargs = env.source, env.env_kwargs
        if eval_env is None and env is None:
            raise ConfigError("env cannot be built again with other arguments. Name the task with eval_env=.")
        if isinstance(eval_env, Env) and eval_env.source is not None:
            eval_env_kwargs = added_arguments(eval_env.env_kwargs, eval_env_kwargs or {})
            eval_env = eval_env.source

        is_named = isinstance(eval_env, str | type | None)
        is_same = eval_env is None or (is_named and env is not None and _is_same_task(eval_env, env))
        kwargs = added_arguments(env_kwargs if is_same else views_among(env_kwargs), eval_env_kwargs or {})
        if WRAPPERS not in (eval_env_kwargs or {}):
            kwargs.pop(WRAPPERS, None)
            # A function or a built environment brings its own wrappers, as one for training would have.
            inherited = env_kwargs.get(WRAPPERS) if is_named else wrappers
            eval_wrappers = inherited if eval_wrappers is None else eval_wrappers
        task = cls(*task_arguments(env if eval_env is None else eval_env, kwargs, eval_wrappers))
        overlap = level_overlap(env_kwargs, task.kwargs)
        if overlap and _is_same_task(task.source, env):
            raise ConfigError(overlap)
        return task

    def spaces(self) -> tuple[gym.Space[Any], gym.Space[Any], str]:
        """The arguments of `Policy.check_spaces`. A mistake must show before training, not at its end."""
        try:
            # With generators of its own, so that building it changes nothing that is learned.
            with GlobalGenerators(0).active(), batch_for_playing(self.source, env_kwargs=self.kwargs) as one:
                return one.observation_space, one.action_space, f"the evaluation task {one.name}"
        except ConfigError as error:
            raise ConfigError(f"The task for evaluation cannot be built. {error}") from error

    def settings(self) -> dict[str, Any]:
        record = task_record(env_name(self.source), self.source, self.kwargs)
        return {f"eval_{key}": value for key, value in record.items()}


def evaluate_run(
    policy: Policy, env: Env, task: EvaluationTask | None, episodes: int, **options: Any
) -> Evaluation:
    """On `task` if there is one, and then also on `env`, so that the gap between the two shows."""
    own = evaluate(policy, env, episodes, **options)
    if task is None:
        return own
    held_out = evaluate(policy, task.source, episodes, env_kwargs=task.kwargs, **options)
    return replace(held_out, on_train_env=own)


def record_run(policy: Policy, env: Env, task: EvaluationTask | None, file: Path, seed: int) -> None:
    """The start of one episode, on `task` if there is one."""
    source, kwargs = (task.source, task.kwargs) if task else (env, None)
    record_video(policy, source, file, 1, seed=seed, env_kwargs=kwargs, max_steps=_VIDEO_STEPS)


def _is_same_task(first: Any, second: Any) -> bool:
    return env_name(first) == env_name(second) or (resolve(first).creator or first) is resolve(second).creator
