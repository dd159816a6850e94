"""Population methods' speed: the sphere, fused episodes, and the growth of novelty's cost."""

import functools
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from ...algos import SEARCHES
from ...algos.qd import NoveltySearch, Population
from ...algos.qd.presets import search_preset
from ..json_files import Row
from . import sphere

_TIMED_GENERATIONS = 500
_FUSED_EPISODES, _LOOP_SECONDS = 2000, 1.0
_SHORT_RUN = 50_000


def _timed(function: Callable[[], Any]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def sphere_score(method: str) -> Row:
    scores, coverages = [], []
    for seed in range(3):
        search: Any = sphere.our_search(method, seed)
        sphere.advance(search, sphere.GENERATIONS)
        scores.append(round(search.archive.qd_score))
        coverages.append(search.archive.coverage)
    return {"seeds": [0, 1, 2], "QD score": scores, "coverage": coverages}


def sphere_speed(method: str) -> Row:
    speeds = []
    for build in (sphere.our_search, sphere.pyribs_search):
        search = build(method, 0)
        sphere.advance(search, 10)  # both compile kernels
        seconds = _timed(functools.partial(sphere.advance, search, _TIMED_GENERATIONS))
        speeds.append(_TIMED_GENERATIONS * sphere.BATCH / seconds)
    return {"evaluations/s": round(speeds[0]), "pyribs": round(speeds[1]), "lead": speeds[0] / speeds[1]}


def fused_speed(task: str) -> Row:
    """Against the same networks in NumPy, one episode at a time, in `gymnasium.make(task)`."""
    population = Population(task, search_preset(NoveltySearch, task, False).settings["hidden"])
    genomes = np.random.default_rng(0).normal(size=(_FUSED_EPISODES, population.genome_size))
    steps = population.evaluate(genomes).steps
    fused = steps / _timed(lambda: population.evaluate(genomes))
    env, steps = gym.make(task), 0
    env.reset(seed=0)
    started = time.perf_counter()
    for genome in genomes:
        tensors = population.network.layers(torch.from_numpy(genome[None]))
        layers = [(weight[0].numpy(), bias.item()) for weight, bias in tensors]
        (units, _), ended = env.reset(), False
        while not ended:
            for weight, bias in layers:
                units = np.tanh(weight @ units + bias)
            units, _, ended, _, _ = env.step(units.astype(np.float32))
            steps += 1
        if time.perf_counter() > started + _LOOP_SECONDS:
            break
    loop = steps / (time.perf_counter() - started)
    return {"steps/s": round(fused), "Python loop": round(loop), "lead": fused / loop}


def novelty_growth(algo: str) -> Row:
    """Evaluation costs next to nothing: a solution's first two genes are its place, in or out of a goal."""

    def run(evaluations: int) -> None:
        method = SEARCHES[algo]
        search = method(10, method.Config(mutation_std=0.5))  # type: ignore[call-arg]
        while search.evaluations < evaluations:
            places = search.ask()[:, :2]
            search.tell((1 - np.linalg.norm(places - 2, axis=1) / 2).clip(0), places)

    run(_SHORT_RUN // 5)
    short, long = (_timed(functools.partial(run, count)) for count in (_SHORT_RUN, 10 * _SHORT_RUN))
    return {"seconds for 50k": short, "seconds for 500k": long, "ratio": long / short}
