"""The 100-dimensional sphere of Fontaine et al. (2020), with the same settings for Scout RL and pyribs."""

from typing import Any

import numpy as np

from ...algos.qd import CMAMAE, MapElites, Search
from ...core.kernels.jit import cpu_kernel

GENERATIONS, BATCH = 10_000, 540
_SIZE, _CELLS, _RANGES = 100, 100, [(-256.0, 256.0)] * 2
_STEP, _LINE, _EMITTERS, _ARCHIVE_LR = 0.5, 0.2, 15, 0.01


@cpu_kernel
def sphere(solutions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fitness, which is 100 at the optimum and 0 at the far corner, and the sum of each half of the genes."""
    count, size = solutions.shape
    fitness, descriptors = np.empty(count), np.zeros((count, 2))
    for index in range(count):
        error = 0.0
        for half in range(2):
            total = 0.0
            for gene in solutions[index, half * size // 2 : (half + 1) * size // 2]:
                error += (gene - 2.048) ** 2
                total += gene if abs(gene) <= 5.12 else 5.12 / gene
            descriptors[index, half] = total
        fitness[index] = 100 * (1 - error / (size * 7.168**2))
    return fitness, descriptors


def our_search(method: str, seed: int) -> Search:
    shared: dict[str, Any] = {"cells": _CELLS, "gene_limit": 0}
    if method == "cma_mae":
        sizes: dict[str, Any] = {"emitters": _EMITTERS, "batch_size": BATCH // _EMITTERS}
        config = CMAMAE.Config(**shared, **sizes, initial_std=0, step_size=_STEP, archive_lr=_ARCHIVE_LR)
        return CMAMAE(_SIZE, config, ranges=_RANGES, seed=seed)
    line = _LINE if method == "line" else 0
    settings = MapElites.Config(
        **shared, batch_size=BATCH, initial_std=_STEP, mutation_std=_STEP, line_std=line
    )
    return MapElites(_SIZE, settings, ranges=_RANGES, seed=seed)


def pyribs_search(method: str, seed: int) -> Any:
    """Where the emitters are alike, one with the whole batch, since that is pyribs at its fastest."""
    from ribs import archives, emitters, schedulers

    grid: dict[str, Any] = {"solution_dim": _SIZE, "dims": (_CELLS, _CELLS), "ranges": _RANGES, "seed": seed}
    start, elites = np.zeros(_SIZE), archives.GridArchive(**grid)
    shared: dict[str, Any] = {"x0": start, "batch_size": BATCH, "seed": seed}
    if method == "map_elites":
        return schedulers.Scheduler(elites, [emitters.GaussianEmitter(elites, sigma=_STEP, **shared)])
    if method == "line":
        emitter = emitters.IsoLineEmitter(elites, iso_sigma=_STEP, line_sigma=_LINE, **shared)
        return schedulers.Scheduler(elites, [emitter])
    annealed = archives.GridArchive(**grid, learning_rate=_ARCHIVE_LR, threshold_min=0)
    strategies = [
        emitters.EvolutionStrategyEmitter(
            annealed,
            x0=start,
            sigma0=_STEP,
            ranker="imp",
            selection_rule="mu",
            restart_rule="basic",
            batch_size=BATCH // _EMITTERS,
            seed=seed * _EMITTERS + index,
        )
        for index in range(_EMITTERS)
    ]
    return schedulers.Scheduler(annealed, strategies, elites)


def advance(search: Any, generations: int) -> None:
    for _ in range(generations):
        search.tell(*sphere(search.ask()))
