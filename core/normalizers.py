"""Gymnasium's normalising wrappers, and the running statistics that each copy of them keeps to itself."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

_OF_OBSERVATIONS = (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation)
OF_REWARDS = (wrappers.NormalizeReward, wrappers.vector.NormalizeReward)


@dataclass(frozen=True)
class NormalizerSpec:
    """One normalising wrapper, as plain values."""

    of: Literal["observation", "reward"]
    shape: tuple[int, ...]
    epsilon: float
    bounds: tuple[float, float] | None = None
    """Where the wrappers around it clip its result. None if they do more than clip, reshape and stack it."""


class Moments(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray
    samples: float


def pooled(copies: Sequence[Moments]) -> Moments:
    """The moments of everything that the copies saw, with the count of one copy, so that each can go on."""
    means, variances, counts = (np.array(each, np.float64) for each in zip(*copies, strict=True))
    mean = np.average(means, 0, counts)
    return Moments(mean, np.average(variances + (means - mean) ** 2, 0, counts), counts.mean())


def layers(env: Any) -> list[Any]:
    """The wrappers from the outside in, then the environment or vector environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper) else [env]


class Normalizers:
    """The normalising wrappers of one environment or vector environment, from the inside out.

    One that is already frozen is a fixed part of the task, and is left out.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self._wrappers = [
            layer
            for layer in reversed(layers(env))
            if isinstance(layer, _OF_OBSERVATIONS + OF_REWARDS) and layer.update_running_mean
        ]

    def kinds(self) -> list[str]:
        return ["reward" if isinstance(each, OF_REWARDS) else "observation" for each in self._wrappers]

    def moments(self) -> list[Moments]:
        return [Moments(each.mean, each.var, each.count) for each in map(_running_moments, self._wrappers)]

    def set_moments(self, moments: Sequence[Moments], frozen: bool) -> None:
        for wrapper, (mean, variance, count) in zip(self._wrappers, moments, strict=True):
            running = _running_moments(wrapper)
            running.mean, running.var, running.count = np.array(mean), np.array(variance), float(count)
            wrapper.update_running_mean = not frozen

    def specs(self) -> tuple[NormalizerSpec, ...]:
        """Describe the wrappers. This resets the environment."""
        specs = []
        for wrapper in self._wrappers:
            spec = NormalizerSpec("reward", _running_moments(wrapper).mean.shape, wrapper.epsilon)
            if isinstance(wrapper, _OF_OBSERVATIONS):
                spec = dataclasses.replace(spec, of="observation", bounds=self._bounds(wrapper))
            specs.append(spec)
        return tuple(specs)

    def _bounds(self, wrapper: Any) -> tuple[float, float] | None:
        """Find out by experiment whether what leaves the environment is the wrapper's result, clipped."""
        method = "observation" if isinstance(wrapper, gym.Wrapper) else "observations"
        normalize, inputs, before = getattr(wrapper, method), [], self.moments()
        running = wrapper.obs_rms

        def observe(raw: Any) -> Any:
            inputs.append(np.array(raw, np.float64))
            return normalize(raw)

        def trial(mean: Any, std: Any) -> tuple[np.ndarray, Any]:
            running.mean, running.var = mean + np.zeros_like(running.mean), std**2
            result = self._env.reset(seed=0)[0]
            return (inputs[-1] - running.mean) / np.sqrt(running.var + wrapper.epsilon), result

        self.set_moments(before, frozen=True)
        setattr(wrapper, method, observe)
        try:
            trials = [trial(np.float64(mean), 1.0) for mean in (1e30, -1e30)]
            std = 1 + np.abs(inputs[-1]).max()
            noise = np.random.default_rng(0).uniform(-1, 1, (3, *running.mean.shape))
            trials += [trial(size * std * each, std) for size, each in zip((1, 3, 30), noise, strict=True)]
        finally:
            delattr(wrapper, method)
            self.set_moments(before, frozen=False)
        if any(not isinstance(result, np.ndarray) or result.size % own.size for own, result in trials):
            return None
        low, high = float(trials[0][1].min()), float(trials[1][1].max())
        rows = getattr(wrapper, "num_envs", 1)
        for own, result in trials:
            expected = own.clip(low, high).reshape(rows, 1, -1)
            if not np.allclose(result.reshape(rows, -1, expected.shape[2]), expected, rtol=1e-4, atol=1e-5):
                return None
        return low, high


def _running_moments(wrapper: Any) -> Any:
    return wrapper.obs_rms if isinstance(wrapper, _OF_OBSERVATIONS) else wrapper.return_rms
