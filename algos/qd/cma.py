"""CMA-ME and CMA-MAE: a batch of evolution strategies that climb the archive's improvement."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch

from ...core.memory import require_memory
from ...core.run.state import Stateful
from ...core.settings import Fraction, Positive, PositiveInt, Range
from .elites import REJECTED, Verdict
from .map_elites import CellSettings, cell_archive
from .search import Array, Search


class Strategies(Stateful):
    """Several CMA-ES (Hansen, 2016, arXiv:1604.00772) at once; every array has a row for each.

    The covariance is used through its Cholesky factor (Krause et al., 2016), which is twenty times cheaper
    than its eigenvectors.
    """

    def __init__(self, means: Array, step_size: float) -> None:
        count, size = means.shape
        needed = 3 * 8 * count * size * size
        require_memory(needed, torch.device("cpu"), "CMA's covariances", "algo.emitters or algo.hidden")
        self._first_step_size = step_size
        self.mean, self.step_path, self.covariance_path = np.zeros((3, count, size))
        self.covariance, self.factor = np.zeros((2, count, size, size))
        self.step_size, self.generation = np.zeros((2, count))
        self.noise = self.steps = np.zeros(0)
        self.restart(np.arange(count), means)

    def restart(self, which: Array, means: Array) -> None:
        self.mean[which], self.step_size[which] = means, self._first_step_size
        self.covariance[which] = self.factor[which] = np.eye(self.mean.shape[1])
        self.step_path[which] = self.covariance_path[which] = self.generation[which] = 0

    def sample(self, noise: Array) -> Array:
        """From unit noise of shape (strategies, batch, size) to solutions of that shape."""
        self.noise = noise.astype(np.float64)
        self.steps = torch.bmm(torch.from_numpy(self.noise), torch.from_numpy(self.factor).mT).numpy()
        return self.mean[:, None] + self.step_size[:, None, None] * self.steps

    def adapt(self, order: Array, parents: Array) -> Array:
        """Move towards the first `parents` of the last sample in `order`. Returns which have degenerated."""
        n, best = self.mean.shape[1], order[:, : parents.max()]
        weights = (np.log(parents[:, None] + 0.5) - np.log(1 + np.arange(best.shape[1]))).clip(0)
        weights /= weights.sum(1, keepdims=True)
        effective = 1 / np.square(weights).sum(1, keepdims=True)
        c_path = (4 + effective / n) / (n + 4 + 2 * effective / n)
        c_step = (effective + 2) / (n + effective + 5)
        c_one = 2 / ((n + 1.3) ** 2 + effective)
        c_parents = np.minimum(1 - c_one, 2 * (effective - 2 + 1 / effective) / ((n + 2) ** 2 + effective))
        damping = 1 + c_step + 2 * (np.sqrt((effective - 1).clip(0) / (n + 1)) - 1).clip(0)

        rows = np.arange(len(best))[:, None]
        steps = self.steps[rows, best]
        step, whitened = (np.einsum("sp,spn->sn", weights, each) for each in (steps, self.noise[rows, best]))
        self.generation += 1
        self.mean += self.step_size[:, None] * step
        self.step_path = (1 - c_step) * self.step_path + np.sqrt(c_step * (2 - c_step) * effective) * whitened
        length = np.square(self.step_path).sum(1, keepdims=True) / n
        is_calm = length / (1 - (1 - c_step) ** (2 * self.generation[:, None])) < 2 + 4 / (n + 1)
        self.covariance_path *= 1 - c_path
        self.covariance_path += is_calm * np.sqrt(c_path * (2 - c_path) * effective) * step
        self.step_size *= np.exp(np.minimum(1, c_step / (2 * damping) * (length - 1)))[:, 0]

        kept = 1 - c_one * (1 - ~is_calm * c_path * (2 - c_path)) - c_parents
        scales = np.sqrt(np.hstack([c_one, c_parents * weights]))[:, :, None]
        directions = torch.from_numpy(scales * np.concatenate([self.covariance_path[:, None], steps], 1))
        covariance = torch.from_numpy(self.covariance).mul_(torch.from_numpy(kept[:, :, None]))
        factor, failed = torch.linalg.cholesky_ex(covariance.baddbmm_(directions.mT, directions))
        self.factor = factor.contiguous().numpy()
        # The factor's diagonal lies between the square roots of the smallest and the largest eigenvalue.
        diagonal = self.factor.diagonal(axis1=1, axis2=2)
        std = self.step_size * diagonal.max(1)
        is_sound = (diagonal.max(1) < 1e7 * diagonal.min(1)) & (std > 1e-11) & (std < 1e100)
        return (failed.numpy() > 0) | ~is_sound


@dataclass(frozen=True, kw_only=True)
class CMASettings(CellSettings):
    emitters: PositiveInt = 15
    """Evolution strategies that run side by side."""
    batch_size: Annotated[int, Range(2, 1_000_000)] = 36
    """Solutions from each emitter in each generation."""
    step_size: Positive = 0.5
    """The standard deviation that an emitter starts with."""


class CMASearch(Search):
    def build(self) -> None:
        archive_lr = getattr(self.config, "archive_lr", None)
        self.archive = cell_archive(self.config, self._ranges, self.solution_size, self._seed, archive_lr)
        self.descriptor_size = len(np.asarray(self._ranges))
        self.strategies = Strategies(self.first_solutions(self.config.emitters), self.config.step_size)
        self.restarts = 0

    def propose(self) -> Array:
        noise = self.normal(self.config.emitters, self.config.batch_size, self.solution_size)
        return self.clipped(self.strategies.sample(noise).reshape(-1, self.solution_size))

    def update(self, solutions: Array, fitness: Array, descriptors: Array) -> None:
        shape = self.config.emitters, self.config.batch_size
        verdict = Verdict(
            *(part.reshape(shape) for part in self.archive.add(solutions, fitness, descriptors))
        )
        order, parents = self.rank(verdict)
        degenerate = self.strategies.adapt(order, parents.clip(1))
        self.clipped(self.strategies.mean)
        # Where all fitness is equal, as under a sparse reward, new cells still give a direction.
        is_flat = (np.ptp(verdict.improvement, axis=1) < 1e-12) & (np.ptp(verdict.status, axis=1) == 0)
        if len(stuck := np.flatnonzero(degenerate | is_flat | (parents == 0))):
            elites = self.random.integers(len(self.archive), size=len(stuck))
            self.strategies.restart(stuck, self.archive.solutions[elites])
            self.restarts += len(stuck)

    @abstractmethod
    def rank(self, verdict: Verdict) -> tuple[Array, Array]:
        """Each emitter's solutions from best to worst, and how many of them it follows."""

    def metrics(self) -> dict[str, float]:
        step_size = self.strategies.step_size.mean()
        return {"archive_size": len(self.archive), "restarts": self.restarts, "step_size": step_size}


@dataclass(frozen=True, kw_only=True)
class CMAMEConfig(CMASettings):
    parents: Literal["accepted", "half"] = "accepted"
    """An emitter follows what the archive accepted, and restarts if that is nothing; or its better half."""


class CMAME(CMASearch):
    """CMA-ME (Fontaine et al., 2020): evolution strategies that seek new cells first, then better elites."""

    name = "cma_me"
    Config = CMAMEConfig

    def rank(self, verdict: Verdict) -> tuple[Array, Array]:
        parents = (verdict.status != REJECTED).sum(1)
        if self.config.parents == "half":
            parents[:] = self.config.batch_size // 2
        return np.lexsort((-verdict.improvement, -verdict.status)), parents


@dataclass(frozen=True, kw_only=True)
class CMAMAEConfig(CMASettings):
    archive_lr: Fraction = 0.01
    """How fast a cell's threshold rises: 0 is plain CMA-ES, and 1 is close to CMA-ME."""


class CMAMAE(CMASearch):
    """CMA-MAE (Fontaine and Nikolaidis, 2023): CMA-ME against thresholds that rise slowly."""

    name = "cma_mae"
    Config = CMAMAEConfig

    def rank(self, verdict: Verdict) -> tuple[Array, Array]:
        parents = np.full(self.config.emitters, self.config.batch_size // 2)
        return np.argsort(-verdict.improvement, axis=1, kind="stable"), parents
