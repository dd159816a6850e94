"""What a search has achieved, by the task's own fields. The search itself never sees this."""

import numpy as np

from ...core.run.state import Stateful
from ...envs.arenas import Arena
from .elites import EliteArchive, Grid
from .genome import Network
from .policy_archive import PolicyArchive
from .search import Array, SearchSettings


class CoverageMap(Stateful):
    def __init__(self, config: SearchSettings, ranges: Array, genome_size: int, arena: Arena | None) -> None:
        self.config, self._arena = config, arena
        self._grid = Grid(ranges, config.map_cells, "Lower algo.map_cells, or name fewer algo.fields.")
        self.elites = EliteArchive(self._grid, genome_size, config.fitness_floor)
        self.explored = np.zeros(self._grid.count, np.bool_)
        self.goal_rewards = np.zeros(len(arena.goals) if arena else 0)

    def add(self, genomes: Array, returns: Array, positions: Array, *, is_exploring: bool) -> None:
        self.elites.add(genomes, returns, positions)
        if is_exploring:
            self.explored[self._grid.cell_of(positions)] = True
        if self._arena is not None:
            reached = self._arena.goal_rewards(positions) > 0
            self.goal_rewards = np.maximum(self.goal_rewards, (reached * returns[:, None]).max(0))

    def emptied(self) -> "CoverageMap":
        return CoverageMap(self.config, self._grid.ranges, self.elites.solutions.shape[1], self._arena)

    def metrics(self) -> dict[str, float]:
        return {
            "coverage": float(self.explored.mean()),
            "qd_score": self.elites.qd_score,
            "best_reward": float(self.elites.fitness.max()),
            **{
                f"best_reward_goal_{n}": reward
                for n, reward in enumerate(self.goal_rewards.tolist(), start=1)
            },
        }

    def archive(self, network: Network) -> PolicyArchive:
        return PolicyArchive(
            genomes=self.elites.solutions.copy(),
            returns=self.elites.fitness.copy(),
            positions=self.elites.descriptors.copy(),
            fields=self.config.fields,
            ranges=self._grid.ranges,
            map_cells=self.config.map_cells,
            spec=network.spec,
            obs_ranges=network.obs_ranges,
            unit_biases=network.unit_biases,
        )
