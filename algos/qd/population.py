"""Evaluating many policies at once, on any backend."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from ...core.env import Env, Seed, require_fields
from ...core.errors import ConfigError, TrainingError
from ...core.memory import require_memory
from ...core.policy import Policy
from ...core.reward import Reward
from ...core.seeding import branch
from ...core.settings import PositiveInt, Widths, checked
from ...core.spaces import observation_leaves
from ...envs import make
from ...envs.device_choice import choose_device
from ...envs.factory import backend_for, task_arguments
from ...envs.native.driver import NativeEnv
from .descriptors import Descriptor, sample_times
from .fitness import Fitness
from .genome import RAW, Network, network_spec, observed_ranges
from .rollouts import FusedRollout, PlayedSteps, Recording, SteppedRollout
from .search import Array, checked_ranges, finite

_RECORDED_BYTES = 2**27  # paths are turned into descriptors a batch at a time, within this much memory
_MOST_FUSED, _MOST_STEPPED = 2**16, 256
_MEASURED_ENVS, _MEASURED_STEPS = 16, 500


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A row for each genome, with means over its episodes."""

    returns: Array
    descriptors: tuple[Array, ...]
    """One array of shape (genomes, size) for each descriptor that was asked for."""
    frames: Array | None
    """The images of each genome's first episode."""
    steps: int
    """Environment steps, in all."""
    played: PlayedSteps | None = None


class Population:
    """Plays small networks, each given as a vector of `genome_size` genes, in a task with a time limit.

    Args:
        env: An id, or anything else that `make` builds from.
        hidden: The networks' hidden layers.
        obs_ranges: For each number of the observation, the pair of values that a network sees as -1 and 1. By
            default it sees the raw numbers. With None, the pairs are measured under random play.
        unit_biases: A bias for each unit, instead of one for each layer.
        reward, task_weight: As for an agent. The returns are then their sums over an episode.
        keeps_steps: Whether an outcome holds every step that was played.
        num_envs: The most episodes that are played at once.
        device, backend, env_kwargs, workers: For `make`.
    """

    def __init__(
        self,
        env: str | Callable[..., Any],
        hidden: Sequence[int] = (5, 5),
        *,
        obs_ranges: ArrayLike | None = RAW,
        unit_biases: bool = False,
        reward: Reward | None = None,
        task_weight: float | None = None,
        keeps_steps: bool = False,
        num_envs: int | None = None,
        device: str | torch.device = "cpu",
        backend: str = "auto",
        env_kwargs: Mapping[str, Any] | None = None,
        workers: int = 0,
    ) -> None:
        if isinstance(env, Env):
            raise ConfigError("A population needs batches of several sizes, so pass the id, not a built env.")
        env, env_kwargs = task_arguments(env, env_kwargs)
        hidden = checked("hidden", hidden, Widths)
        self._options: dict[str, Any] = {
            "device": choose_device(device, backend_for(env, backend, env_kwargs)),
            "env_kwargs": env_kwargs,
            "workers": workers,
        }
        self.env = one = make(env, backend=backend, **self._options)
        self._batches, self._reward, self._keeps_steps = {1: one}, reward, keeps_steps
        default_weight = 1.0 if reward is None else reward.task_weight
        self.task_weight: float = checked(
            "task_weight", default_weight if task_weight is None else task_weight, float
        )
        self._has_own_fitness = reward is not None or self.task_weight != 1
        try:
            self.env = one = self._batches[1] = reward.wrapped(one) if reward else one
            if one.max_episode_steps is None:
                raise ConfigError(
                    f"{one.name} has no time limit. Set one with env_kwargs.max_episode_steps=."
                )
            if any(each.of == "observation" for each in one.normalizers):
                raise ConfigError(
                    "An evolved policy has no place for NormalizeObservation's statistics, and a search "
                    "scales observations itself. Remove that wrapper."
                )
            self.horizon: int = one.max_episode_steps
            spec = network_spec(one, hidden)
            reads_all = len(spec.leaves) == len(observation_leaves(one.observation_space))
            can_fuse = reads_all and not (keeps_steps or self._has_own_fitness)
            native = one if isinstance(one, NativeEnv) and can_fuse else None
            most = _MOST_FUSED if native else _MOST_STEPPED
            self.num_envs: int = most if num_envs is None else checked("num_envs", num_envs, PositiveInt)
            if obs_ranges is None:
                obs_ranges = observed_ranges(
                    self._batch_for(_MEASURED_ENVS), spec, min(self.horizon, _MEASURED_STEPS)
                )
            self.network = Network(
                spec, checked_ranges("algo.obs_ranges", obs_ranges), checked("unit_biases", unit_biases, bool)
            )
            require_memory(
                8 * 100 * self.network.size, torch.device("cpu"), "A hundred policies", "algo.hidden"
            )
            self._rollout = FusedRollout(native, self.network) if native else self._stepped_rollout()
        except BaseException:
            self.close()
            raise

    @property
    def genome_size(self) -> int:
        return self.network.size

    def policy(self, genome: ArrayLike) -> Policy:
        return self.network.policy(np.asarray(genome))

    def field_size(self, name: str) -> int:
        require_fields([name], "The descriptor", self.env.fields, self.env.name)
        return math.prod(self.env.fields[name].shape)

    def evaluate(
        self,
        genomes: ArrayLike,
        *descriptors: Descriptor,
        episodes: int = 1,
        frames: int = 0,
        frame_size: int = 64,
        seed: Seed = 0,
        keep_steps: bool = True,
    ) -> Outcome:
        """Play each row of `genomes`. `frames` images are spread evenly up to the end of the episode."""
        genomes = finite("genomes", genomes, (None, self.genome_size))
        episodes = checked("episodes", episodes, PositiveInt)
        names = list(dict.fromkeys(name for each in descriptors for name in each.fields))
        frame_times = sample_times(frames, self.horizon)
        wanted = [sample_times(each.samples, self.horizon) for each in descriptors]
        times = np.unique(np.concatenate([[self.horizon], frame_times, *wanted]))
        each_bytes = len(times) * (16 * sum(map(self.field_size, names)) + self._rollout.bytes_per_time + 1)
        at_once = max(1, min(self.num_envs, _RECORDED_BYTES // each_bytes))

        columns, images, kept, steps = [], [], [], 0
        for episode in range(episodes):
            shown = frame_times[: 0 if episode else None]
            recording = Recording(
                fields=names,
                times=times,
                frame_times=shown,
                frame_size=frame_size,
                keeps_steps=self._keeps_steps and keep_steps,
            )
            for start in range(0, len(genomes), at_once):
                part = genomes[start : start + at_once]
                played = self._rollout.play(part, recording, branch(seed, f"{episode} {start}"))
                if not np.isfinite(played.returns).all():
                    source = f"reward={self._reward.name}" if self._reward else self.env.name
                    raise TrainingError(f"{source} returned a non-finite reward.")
                described = [
                    finite("The descriptor", each.function(played.at(own)), (len(part), None))
                    for each, own in zip(descriptors, wanted, strict=True)
                ]
                columns.append([played.returns, *described])
                images += [] if played.frames is None else [played.frames]
                if played.steps:
                    kept.append(played.steps._replace(genome=played.steps.genome + start))
                steps += int(played.lengths.sum())
        returns, *means = (
            np.concatenate(parts).reshape(episodes, len(genomes), *parts[0].shape[1:]).mean(0)
            for parts in zip(*columns, strict=True)
        )
        return Outcome(
            returns=returns,
            descriptors=tuple(means),
            frames=np.concatenate(images) if frames else None,
            steps=steps,
            played=PlayedSteps.joined(kept) if kept else None,
        )

    def close(self) -> None:
        for batch in self._batches.values():
            batch.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _stepped_rollout(self) -> SteppedRollout:
        if not self._has_own_fitness:
            return SteppedRollout(self.env, self.network, self._batch_for)
        batch = self._batch_for(self.num_envs)  # a reward's memory has a row for each environment
        fitness = Fitness(self._reward, self.task_weight, batch)
        return SteppedRollout(self.env, self.network, lambda count: batch, fitness)

    def _batch_for(self, count: int) -> Env:
        """Sizes are rounded up to three significant bits, so few batches are built and little is idle."""
        unit = 1 << max(0, count.bit_length() - 3)
        size = min(-(-count // unit) * unit, self.num_envs)
        if size not in self._batches:
            batch = make(self.env.source, size, backend=self.env.backend, quiet=True, **self._options)
            self._batches[size] = self._reward.wrapped(batch) if self._reward else batch
        return self._batches[size]
