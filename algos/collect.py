"""Recording what policies do, as a Minari dataset."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..core.datasets import Dataset
from ..core.datasets.formats.minari_spaces import require_minari
from ..core.datasets.guards import require_room
from ..core.datasets.minari_writer import require_vacant, write_minari
from ..core.datasets.raw_steps import link
from ..core.datasets.record import Origin
from ..core.datasets.recorder import Recorder
from ..core.env import ACTION_MASK, Env, Seed, observation_fields, require_fields
from ..core.env_wrapper import own_part
from ..core.errors import ConfigError
from ..core.files import PathLike
from ..core.policy import Policy
from ..core.rollout.recording import STEPS_WITHOUT_TIME_LIMIT
from ..core.run.progress import Progress
from ..core.seeding import branch
from ..core.settings import PositiveInt, Whole, checked, plain
from ..core.spaces import observation_leaves
from ..envs import registry
from ..envs.borrowing import batch_for_playing
from ..envs.gymnasium.recipe import Recipe
from ..envs.gymnasium.wrappers import KEY as WRAPPERS
from ..envs.gymnasium.wrappers import wrapper_spec
from ..rewards.additions import as_trained, with_machine
from .mixture import Player, mixture, read_part
from .qd.policy_archive import PolicyArchive
from .training.evaluation import backend_to_play

PolicySource: TypeAlias = Policy | PolicyArchive | PathLike
_MOST_ENVS = 32
_STEPS_FOR_EACH_ENV = 2000  # so that finishing the episodes under way wastes little
_LARGEST_DEFAULT_FIELD = 3


def collect(
    policies: PolicySource | Sequence[PolicySource],
    env: Env | str | Callable[..., Any],
    out: PathLike,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    noise: float | Sequence[float] = 0.0,
    shares: Sequence[float] | None = None,
    seed: int = 0,
    fields: str | Sequence[str] | None = None,
    deterministic: bool | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Any = None,
    backend: str = "auto",
    num_envs: int | None = None,
    max_steps: int | None = None,
    reference_returns: Sequence[float] | None = None,
    progress: bool = False,
) -> Dataset:
    """Play whole episodes, write them in random order to the new folder `out`, and return them.

    Args:
        policies: One or several of: a `Policy`, anything that `load_policy` takes, and "random". The run
            or the archive of a population method plays each episode with another of its policies.
        env: Anything that `make` takes. An environment from `make` is left untouched, and a new one built.
        steps: The least number of steps. Give this or `episodes`; one archive alone plays each policy once.
        noise: For all policies or for each: the deviation of Gaussian noise, in halves of the action range,
            or the probability of a random action where actions are discrete.
        shares: Each policy's part of `steps` or `episodes`; equal by default.
        fields: The named fields to store, or "all". By default those of up to three numbers.
        deterministic: Greedy or sampled actions; by default, what each policy prefers.
        max_steps: Where to cut an episode; by default the time limit, or 10,000 if there is none.
        reference_returns: The returns that count as normalised scores of 0 and 100.
    """
    sources = [read_part(each) for each in (policies if isinstance(policies, list | tuple) else [policies])]
    if steps is None and episodes is None and len(sources) == 1 and sources[0].archive:
        episodes = len(sources[0].archive)
    if (steps is None) == (episodes is None):
        raise ConfigError("Say how much to collect with either steps= or episodes=.")
    unit = "steps" if episodes is None else "episodes"
    budget, seed = (
        checked(unit, steps if episodes is None else episodes, PositiveInt),
        checked("seed", seed, Whole),
    )
    greedy = checked("deterministic", deterministic, bool | None)
    folder, references = Path(out).expanduser(), _references(reference_returns)
    require_minari("Collecting a dataset")
    require_vacant(folder)
    parts = mixture(sources, noise, shares, budget, unit)
    if num_envs is None:
        largest = max(part.budget for part in parts)
        num_envs = min(_MOST_ENVS, largest if episodes else math.ceil(largest / _STEPS_FOR_EACH_ENV))
    seeing = next((part.policy for part in parts if part.policy and part.policy.spec.has_additions), None)
    with batch_for_playing(
        env, num_envs, env_kwargs=env_kwargs, wrappers=wrappers, backend=backend_to_play(seeing, backend)
    ) as opened:
        task = with_machine(seeing, opened)  # a policy's other additions only repeat the episode so far
        batch = as_trained(seeing, task)
        limit = batch.max_episode_steps or STEPS_WITHOUT_TIME_LIMIT
        limit = limit if max_steps is None else checked("max_steps", max_steps, PositiveInt)
        stream = branch(seed, "collection")
        recorder = Recorder(
            batch, _chosen_fields(task, fields), limit, own_part(task.observation_space, batch)
        )
        players = [
            Player(part, batch, greedy, branch(stream, f"actions {i}")) for i, part in enumerate(parts)
        ]
        if unit == "steps":
            require_room(folder, 2 * budget * recorder.step_bytes)
        with contextlib.closing(Progress(0, budget, enabled=progress, unit=unit)) as bar:
            played = _play(players, recorder, unit, stream, bar)
        order = np.random.default_rng(branch(stream, "order")).permutation(len(played))
        origin = _origin(folder, task, recorder.fields, references)
        dataset = Dataset(link(recorder.raw_steps(origin, order)))
        recipe = {
            "format_version": 1,
            "version": metadata.version("scoutrl"),
            "env_id": origin.env_id,
            "env_kwargs": plain(batch.env_kwargs),
            "fields": origin.field_descriptions,
            **{"backend": batch.backend, "num_envs": batch.num_envs, "max_steps": limit},
            **{unit: budget, "seed": seed, "deterministic": greedy},
            "policies": [{"run": part.name, "noise": part.noise, unit: part.budget} for part in parts],
            "episode_policies": np.array(played)[order].tolist(),
        }
        names = ", ".join(dict.fromkeys(part.name for part in parts))
        described = {"algorithm_name": names, "scoutrl": recipe, **_env_spec(batch)}
    del recorder
    write_minari(dataset, folder, described)
    return dataset


def _play(players: Sequence[Player], recorder: Recorder, unit: str, seed: Seed, bar: Progress) -> list[int]:
    """Returns which player played each episode that was recorded."""
    played: list[int] = []
    started, done = time.perf_counter(), 0
    for index, player in enumerate(players):
        budget, policy = player.part.budget, player.part.policy
        # The environment's normalising wrappers must use the statistics that the policy was trained with.
        with contextlib.nullcontext() if policy is None else policy.wrapper_statistics.lent_to(recorder.env):
            for amount, episode_return in recorder.record(player.act, budget, unit, branch(seed, str(index))):
                if amount < budget and (total := done + amount):
                    bar.update(total, total / (time.perf_counter() - started), episode_return)
        done += budget
        played += [index] * (len(recorder.episodes) - len(played))
    return played


def _chosen_fields(env: Env, fields: str | Sequence[str] | None) -> list[str]:
    """Never the observation's own, which a dataset offers anyway, and always the action mask."""
    if fields is None:
        names = [name for name, each in env.fields.items() if math.prod(each.shape) <= _LARGEST_DEFAULT_FIELD]
    else:
        names = list(env.fields if fields == "all" else checked("fields", fields, tuple[str, ...]))
    require_fields(names, "The setting `fields`", env.fields, env.name)
    names += [ACTION_MASK] * (ACTION_MASK in env.fields)
    return sorted(set(names) - observation_fields(observation_leaves(env.observation_space)).keys())


def _references(returns: Sequence[float] | None) -> tuple[float, float] | None:
    if returns is None:
        return None
    values = checked("reference_returns", returns, tuple[float, ...])
    if len(values) != 2 or values[0] >= values[1]:
        raise ConfigError(f"reference_returns must be a low and a higher return, got {list(values)}.")
    return values[0], values[1]


def _origin(folder: Path, env: Env, fields: Sequence[str], references: tuple[float, float] | None) -> Origin:
    return Origin(
        name=str(folder),
        format="Minari",
        observation_space=env.observation_space,
        action_space=env.action_space,
        env_id=env.name if isinstance(env.source, str) and ":" not in env.name else None,
        reference_returns=references,
        field_descriptions={name: env.fields[name].description for name in fields},
    )


def _env_spec(env: Env) -> dict[str, str]:
    """What lets Minari build the environment again, where Gymnasium can describe it."""
    if (spec := registry.find_spec(env.name)) is None:
        return {}
    recipe = Recipe(env.name, spec, dict(env.env_kwargs), render=False)
    is_changed_body = env.backend in ("mujoco", "warp") and recipe.kwargs.keys() - set(recipe.parameters())
    if recipe.added_keys() or is_changed_body:
        return {}
    kwargs = {**spec.kwargs, **env.env_kwargs}
    limit = kwargs.pop("max_episode_steps", spec.max_episode_steps)
    try:
        wrappers = (*spec.additional_wrappers, *map(wrapper_spec, kwargs.pop(WRAPPERS, ())))
        spec = dataclasses.replace(spec, kwargs=kwargs, max_episode_steps=limit, additional_wrappers=wrappers)
        return {"env_spec": spec.to_json()}
    except (TypeError, ValueError):
        return {}
