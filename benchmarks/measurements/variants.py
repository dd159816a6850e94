"""What a step costs with other networks, memory, a changed loss, another algorithm or another device."""

import itertools
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ...algos import ALGORITHMS, PPO
from ...algos.agent import Agent
from ...algos.on_policy.networks import Batch
from ..json_files import Row

_ITERATIONS_IN_A_TURN = 3


class Subclass(PPO):
    pass


class OverriddenLoss(PPO):
    def loss(self, batch: Batch, distribution: Any, values: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        return super().loss(batch, distribution, values)


_VARIANTS: dict[str, tuple[type[PPO], dict[str, Any]]] = {
    "the preset": (PPO, {}),
    "an empty subclass": (Subclass, {}),
    "hidden=[48,48]": (PPO, {"hidden": (48, 48)}),
    "hidden=[96,32]": (PPO, {"hidden": (96, 32)}),
    "activation=elu": (PPO, {"activation": "elu"}),
    "critic_fields=[agent_position]": (PPO, {"critic_fields": ("agent_position",)}),
    "an overridden loss": (OverriddenLoss, {}),
    "memory=gru": (PPO, {"memory": "gru"}),
    "memory=lstm": (PPO, {"memory": "lstm"}),
}


def seconds_by_turns(agents: Mapping[str, Agent], rounds: int) -> dict[str, np.ndarray]:
    """The time of a step in each round. Agents take turns, so a drift in the machine's speed reaches all."""
    times: dict[str, list[float]] = {name: [] for name in agents}
    for _, (name, agent) in itertools.product(range(rounds + 1), agents.items()):
        started = time.perf_counter()
        steps = sum(agent.advance(0.0).steps for _ in range(_ITERATIONS_IN_A_TURN))
        times[name].append((time.perf_counter() - started) / steps)
    return {name: np.array(each[1:]) for name, each in times.items()}


def variant_times(env: str, rounds: int = 20, **settings: Any) -> Iterator[Row]:
    agents = {
        name: kind(env, kind.Config(**settings | own), device="cpu")
        for name, (kind, own) in _VARIANTS.items()
    }
    for name, speed, ratio in _beside_the_first(agents, rounds):
        yield {"variant": name, "steps_per_second": speed, "time over the preset's": ratio}


def off_policy_times(env: str, algos: Sequence[str], rounds: int = 10, **settings: Any) -> Iterator[Row]:
    """The time of a step with its update, beside that of the first algorithm."""
    kinds: dict[str, Any] = {name: ALGORITHMS[name] for name in algos}
    agents = {
        name: kind(env, kind.Config(**settings, warmup_steps=0), device="cpu") for name, kind in kinds.items()
    }
    for name, speed, ratio in _beside_the_first(agents, rounds):
        yield {"algo": name, "steps_per_second": speed, "relative time": ratio}


def device_times(works: Mapping[str, Mapping[str, Any]], rounds: int = 4) -> Iterator[Row]:
    """Each work on both devices, with the preset that it gets there, and the device that `auto` picks."""
    for name, work in works.items():
        settings = dict(work)
        kind: Any = ALGORITHMS[settings.pop("algo", "ppo")]
        arguments = settings.pop("env"), kind.Config(**settings)
        with kind(*arguments, device="auto") as picked:
            choice = picked.device.type
            with kind(*arguments, device="cpu" if choice == "cuda" else "cuda") as other:
                agents = {agent.device.type: agent for agent in (picked, other)}
                seconds = seconds_by_turns(agents, rounds)
        speeds = {f"steps/s on {device}": 1 / statistics.median(each) for device, each in seconds.items()}
        lead = statistics.median(seconds["cpu"] / seconds["cuda"])
        yield {"work": name, **speeds, "lead of the GPU": lead, "auto": choice}


def _beside_the_first(agents: Mapping[str, Agent], rounds: int) -> Iterator[tuple[str, float, float]]:
    """Each agent's name, its steps a second, and its time over that of the first."""
    seconds = seconds_by_turns(agents, rounds)
    first = next(iter(seconds.values()))
    for name, own in seconds.items():
        yield name, 1 / statistics.median(own), statistics.median(own / first)
