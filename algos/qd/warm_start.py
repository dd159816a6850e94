"""Beginning a search with the policies that an earlier one found."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...core.errors import ConfigError
from ...core.seeding import branch
from ..training.origin import origin_name, stored_origin, weights_digest
from ..training.run import Run
from .policy_archive import FILE_NAME, PolicyArchive, load_archive
from .population import Population
from .search import Array, SearchSettings


def read_origin(init_from: Any, run: Run) -> tuple[dict[str, Any], PolicyArchive | None]:
    """What the run's settings say of `init_from`, and for a new run its archive."""
    if run.stored:
        return stored_origin(run, init_from, lambda: _digest(_read(init_from))), None
    if init_from is None:
        return {}, None
    archive = _read(init_from)
    return {"init_from": origin_name(init_from), "init_digest": _digest(archive)}, archive


def inherited(config: SearchSettings, archive: PolicyArchive) -> SearchSettings:
    """`config`, with the settings that give the archive's genes their meaning."""
    settings = {
        "hidden": archive.spec.hidden,
        "obs_ranges": archive.obs_ranges,
        "unit_biases": archive.unit_biases,
    }
    config = config.over(settings)
    for name, theirs in settings.items():
        if (ours := getattr(config, name)) != theirs:
            raise ConfigError(
                f"init_from does not fit: its algo.{name} is {theirs}, not {ours}. Leave that out."
            )
    return config


def first_genomes(archive: PolicyArchive, population: Population, seed: int) -> Array:
    env = population.env
    archive.best().check_spaces(env.observation_space, env.action_space, env.name)
    if archive.genomes.shape[1] != population.genome_size:
        raise ConfigError(f"init_from does not fit: {env.name} shows more than its policies read.")
    return archive.genomes[archive.best_first(np.random.default_rng(branch(seed, "origin")))]


def _read(init_from: Any) -> PolicyArchive:
    if isinstance(init_from, PolicyArchive):
        return init_from
    is_path = isinstance(init_from, str | os.PathLike)
    if (
        not is_path
        or Path(init_from).name in ("policy.pt", "best_policy.pt")
        or Path(init_from).suffix == ".zip"
    ):
        raise ConfigError(
            f"A search starts from the genes of an earlier one: give init_from its run or its {FILE_NAME}."
        )
    return load_archive(init_from)


def _digest(archive: PolicyArchive) -> str:
    return weights_digest([torch.tensor(archive.genomes)])
