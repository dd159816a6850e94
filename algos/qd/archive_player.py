"""Playing all the policies of an archive in one batch of environments."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ...core.actions import ActionScaler
from ...core.env import Env, Seed
from ...core.tree import Tree, tree_map
from .policy_archive import PolicyArchive


class ArchivePlayer:
    """Each episode gets the next policy: the best first, then the others in random order, and so on again."""

    def __init__(self, archive: PolicyArchive, env: Env, seed: Seed) -> None:
        self._archive, self._network = archive, archive.network
        self._to_env, self._random = ActionScaler(archive.spec.action), np.random.default_rng(seed)
        self._rows = self._order()
        self._genomes = torch.zeros(env.num_envs, self._network.size, dtype=torch.float64)

    def act(self, obs: Tree, is_first: np.ndarray, mask: Tensor | None) -> Tensor:
        for env in np.flatnonzero(is_first):
            self._genomes[env] = torch.from_numpy(self._archive.genomes[next(self._rows)])
        obs, mask = tree_map(Tensor.cpu, (obs, mask))
        action: Tensor = self._to_env(
            self._network.actions(self._network.layers(self._genomes), self._network.inputs(obs), mask)
        )
        return action

    def _order(self) -> Iterator[int]:
        while True:
            yield from self._archive.best_first(self._random)
