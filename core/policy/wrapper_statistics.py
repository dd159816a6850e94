"""The statistics of the normalising wrappers that a policy was trained under, as a part of the policy."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from ..distributed import Distributed
from ..env import Env
from ..errors import ConfigError, TrainingError
from ..normalizers import Moments, Normalizers, NormalizerSpec, pooled
from ..tree import Tree


class _Statistics(nn.Module):
    """Those of one wrapper. While `count` is 0 there are none, and observations pass unchanged."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, spec: NormalizerSpec) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("mean", torch.zeros(spec.shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(spec.shape, dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_load_state_dict_pre_hook(_allow_missing)

    def moments(self) -> Moments:
        return Moments(self.mean.numpy(force=True), self.variance.numpy(force=True), self.count.item())

    def forward(self, obs: Tensor) -> Tensor:
        if self.spec.bounds is None:
            raise ConfigError(
                "This policy was trained under NormalizeObservation inside a wrapper that alters it, "
                "so it cannot take raw observations. Act in that wrapped environment, within "
                "`with policy.wrapper_statistics.lent_to(env):`."
            )
        rows = obs.reshape(obs.shape[0], -1, self.mean.numel())
        std = (self.variance + self.spec.epsilon).sqrt()
        normalized = ((rows - self.mean.flatten()) / std.flatten()).float().clamp(*self.spec.bounds)
        return torch.where(self.count > 0, normalized.reshape_as(obs), obs.float())


def _allow_missing(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Checkpoints of the first release have no statistics of wrappers."""
    for name, values in module.named_buffers():
        state.setdefault(prefix + name, values)


class WrapperStatistics(nn.Module):
    """Normalises raw observations as the wrappers did. Training skips this: there the wrappers do it."""

    def __init__(self, specs: Sequence[NormalizerSpec]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(map(_Statistics, specs))
        self._is_lent = False

    def forward(self, obs: Tree) -> Tree:
        for part in self._parts():
            if part.spec.of == "observation" and not self._is_lent:
                obs = part(obs)
        return obs

    def update_from(self, env: Env, distributed: Distributed | None = None) -> None:
        """Pool what every copy of the wrappers has seen, keep it, and let all copies go on from it."""
        if not self.parts:
            return
        own = env.wrapper_moments()
        for part, *copies in zip(
            self._parts(), *(distributed.gather(own) if distributed else [own]), strict=True
        ):
            for buffer, values in zip((part.mean, part.variance, part.count), pooled(copies), strict=True):
                buffer.copy_(torch.as_tensor(values))
        self.copy_to(env)

    def copy_to(self, env: Env) -> None:
        """Let the wrappers of a training environment go on from these statistics."""
        if moments := [part.moments() for part in self._parts() if part.count > 0]:
            env.set_wrapper_moments(moments, frozen=False)

    @contextlib.contextmanager
    def lent_to(self, env: Env | gym.Env[Any, Any] | gym.vector.VectorEnv[Any, Any, Any]) -> Iterator[None]:
        """Inside the block, the normalising wrappers of `env` use these statistics and do not change them.

        The policy then takes the observations of `env` as they are. An `env` without such wrappers gives
        raw observations, which the policy goes on normalising itself.
        """
        if isinstance(env, Env):
            read, write = env.wrapper_moments, env.set_wrapper_moments
            kinds: Sequence[str] = [spec.of for spec in env.normalizers]
        else:
            found = Normalizers(env)
            read, write, kinds = found.moments, found.set_moments, found.kinds()
        # Those of rewards do not matter to a policy, and an environment for evaluation may lack them.
        own = [part for part in self._parts() if part.spec.of == "observation"]
        theirs = [index for index, kind in enumerate(kinds) if kind == "observation"]
        if not (own and theirs):
            yield
            return
        before, was_lent = read(), self._is_lent
        if [part.spec.shape for part in own] != [np.shape(before[index].mean) for index in theirs]:
            raise ConfigError("The policy was trained under other NormalizeObservation wrappers than these.")
        lent = {index: part.moments() for index, part in zip(theirs, own, strict=True) if part.count > 0}
        write([lent.get(index, each) for index, each in enumerate(before)], bool(lent))
        self._is_lent = True
        try:
            yield
        finally:
            self._is_lent = was_lent
            with contextlib.suppress(TrainingError):  # a batch that has failed is closed
                write(before, False)

    def _parts(self) -> list[_Statistics]:
        return [part for part in self.parts if isinstance(part, _Statistics)]
