"""What identifies a run: its settings, the arguments as they were passed, and the user's code."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from ...core.env import Env
from ...core.errors import OtherRunError
from ...core.run.digests import digest_of
from ...core.run.directory import RunDirectory, differences
from ...core.run.provenance import Provenance
from ...core.run.user_code import is_ours, is_users_class
from ...core.settings import Settings, is_recorded_by_name, plain
from ...envs import registry
from ...envs.gymnasium.wrappers import KEY as WRAPPERS
from ...envs.sources import resolve, source_record

Identity: TypeAlias = dict[str, dict[str, Any]]
"""For each part of a run, such as `env` or `reward`: its `value` described, and digests of its `files`."""


def learner_settings(name: str, config: Settings, env: Env, **more: Any) -> dict[str, Any]:
    """Everything that decides what is learned, as plain values."""
    algo = {key: value for key, value in config.to_dict().items() if key not in config.execution_only}
    task = task_record(env.name, env.source, env.env_kwargs)
    return dict(plain({"algo": {"name": name, **algo}, **task, "backend": env.backend, **more}))


def task_record(name: str, source: Any, env_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """What a run stores of a task, under the keys of the command line."""
    kwargs = {key: value for key, value in env_kwargs.items() if key != WRAPPERS}
    wrappers = {"wrappers": env_kwargs[WRAPPERS]} if WRAPPERS in env_kwargs else {}
    return {"env": name, **source_record(source), "env_kwargs": kwargs, **wrappers}


def encoder_attributes(encoder: object | None) -> dict[str, Any] | None:
    """Most of an encoder's arguments end up as these, or as the shapes of its weights."""
    if encoder is None:
        return None
    public = {name: value for name, value in vars(encoder).items() if name != "training" and name[0] != "_"}
    return {name: value for name, value in public.items() if isinstance(value, int | float | str)}


def identify(**parts: Any) -> Identity:
    identity = {}
    for name, part in parts.items():
        if part is not None:
            provenance = Provenance(trained=[part] if name in ("encoder", "algo") else [])
            identity[name] = {"value": provenance.describe(part), "files": provenance.file_digests()}
    return identity


def environment_parts(env: Any, env_kwargs: Any) -> dict[str, Any] | None:
    """All that decides how an environment behaves, however its id is spelled."""
    if isinstance(env, Env) and env.source is None:
        made_of = getattr(env, "task", None) or getattr(env, "origin", None)
        return {"class": type(env), "source": made_of} if env.name else None
    if isinstance(env, Env):
        env, env_kwargs = env.source, env.env_kwargs
    target = resolve(env)
    spec = None if target.creator else registry.find_spec(target.name)
    registration = spec if spec and registry.is_redefined(spec.id) else None
    return {"source": target.creator or registration, "kwargs": env_kwargs or {}}


def algorithm_parts(cls: type, config: Settings, arguments: Mapping[str, Any]) -> dict[str, Any] | None:
    """A user's algorithm, with the arguments that it adds to those of ours. None for one of ours."""
    if not is_users_class(cls):
        return None
    ours = [base for base in cls.__mro__ if is_ours(base.__module__)]
    usual = {name for base in ours for name in inspect.signature(base).parameters}
    own = {name: value for name, value in arguments.items() if name not in usual}
    # *args begins with the environment and the settings, which are compared on their own.
    for parameter in inspect.signature(cls).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            own.pop(parameter.name, None)
    objects = {name: value for name, value in config.explicit().items() if is_recorded_by_name(plain(value))}
    return {"class": cls, **own, **objects}


def require_same_identity(directory: RunDirectory, stored: Identity, wanted: Identity) -> None:
    if changes := list(identity_changes(stored, wanted)):
        raise OtherRunError(
            f"The run in {directory.path} was trained with other code or arguments: {'; '.join(changes)}.",
            "Choose another run_dir, start again with fresh=true, or go on with allow_code_change=true.",
            digest_of(wanted),
        )


def identity_changes(stored: Identity, wanted: Identity) -> Iterator[str]:
    """Any other part that only one of them has is left to the comparison of settings."""
    if stored and ("algo" in stored) != ("algo" in wanted):
        yield "the algorithm is another class of the same name"
    for part in [part for part in wanted if part in stored]:
        yield from file_changes(stored[part]["files"], wanted[part]["files"])
        yield from differences(stored[part]["value"], wanted[part]["value"], part)


def file_changes(stored: Mapping[str, str], wanted: Mapping[str, str]) -> Iterator[str]:
    if sorted(stored.values()) != sorted(wanted.values()):  # a file may be renamed
        yield from (
            f"{file} has changed" for file in {**stored, **wanted} if stored.get(file) != wanted.get(file)
        )
