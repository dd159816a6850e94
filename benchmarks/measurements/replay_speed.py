"""Replay's speed and size beside Stable-Baselines3's, in one process and on Hopper-sized transitions."""

import dataclasses
import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
import torch

from ...core.files import save_tensors
from ...core.policy.frames import FrameStack
from ...core.replay import Replay
from ...core.spaces import observation_leaves
from ...core.transition import Transition

_CAPACITY = 1_000_000
_BATCH = 256
_ROUNDS = 7
_HOPPER: dict[str, Any] = {"obs_size": 11, "action": torch.zeros(3), "episode_steps": 200}
_TASKS: dict[str, dict[str, Any]] = {
    "Hopper": _HOPPER,
    "CartPole": {"obs_size": 4, "action": torch.tensor(0), "episode_steps": 20},
    "Pendulum": {"obs_size": 3, "action": torch.zeros(1), "episode_steps": 200},
}


def measure_replay() -> list[dict[str, Any]]:
    """Rows that name a `workload` and a `library`. Each figure's unit is in its key."""
    ours, theirs = _filled(_CAPACITY, _HOPPER), _filled_sb3()
    return [
        *_rates(ours, theirs),
        *(_prioritised(size) for size in (_CAPACITY // 100, _CAPACITY // 10, _CAPACITY)),
        *(_memory(name, "scoutrl", _filled(_CAPACITY, task)) for name, task in _TASKS.items()),
        _memory("Hopper", "sb3", theirs),
        _checkpoint(ours),
        _stacked_images(),
    ]


def _rates(ours: Replay, theirs: Any) -> list[dict[str, Any]]:
    """A collector hands over the same tensors at every step. Others must first be checked."""
    steps = [_rollout(1, **_HOPPER) for _ in range(100)]
    arrays: list[tuple[Any, ...]] = [
        (*(part[0].numpy() for part in (each.obs, each.next_obs, each.action, each.reward, each.ended)), [{}])
        for each in steps
    ]
    our_steps, their_steps = itertools.cycle(steps), itertools.cycle(arrays)
    workloads = [
        ("add", lambda: ours.add(steps[0]), lambda: theirs.add(*arrays[0]), 4000),
        ("add new tensors", lambda: ours.add(next(our_steps)), lambda: theirs.add(*next(their_steps)), 4000),
        ("sample", lambda: ours.sample(_BATCH), lambda: theirs.sample(_BATCH), 300),
    ]
    return [
        {"workload": f"replay {name}", "library": library, "calls_per_second": 1 / seconds}
        for name, our_call, their_call, count in workloads
        for library, seconds in _seconds_per_call({"scoutrl": our_call, "sb3": their_call}, count).items()
    ]


def _prioritised(size: int) -> dict[str, Any]:
    replay = _filled(size, _HOPPER, priority_exponent=0.6)
    errors = torch.empty(size).exponential_(generator=replay.generator)
    replay.update_priorities(torch.arange(size), errors)
    index, errors = replay.sample(_BATCH).index, errors[:_BATCH]
    calls = {
        "sample": lambda: replay.sample(_BATCH),
        "update": lambda: replay.update_priorities(index, errors),
    }
    times = {f"{name}_microseconds": 1e6 * seconds for name, seconds in _seconds_per_call(calls, 100).items()}
    return {"workload": f"replay prioritised {size}", "library": "scoutrl", "size": size, **times}


def _memory(task: str, library: str, buffer: Any) -> dict[str, Any]:
    step = _rollout(1, **_TASKS[task])
    raw = sum(part.nbytes for part in (step.obs, step.action, step.reward, step.terminated, step.truncated))
    if isinstance(buffer, Replay):
        held, count = buffer.nbytes, len(buffer)
    else:
        held = sum(part.nbytes for part in vars(buffer).values() if isinstance(part, np.ndarray))
        count = buffer.size()
    sizes = {"bytes": held, "raw_bytes": raw * count, "ratio": held / (raw * count)}
    return {"workload": f"replay memory {task}", "library": library, **sizes}


def _stacked_images(capacity: int = 10_000, depth: int = 4, episode_steps: int = 200) -> dict[str, Any]:
    """How much the process grows as a buffer fills with stacks of 84×84 colour images."""
    frames = FrameStack(observation_leaves(gym.spaces.Box(0, 255, (84, 84, 3), np.uint8)), depth)
    stacks = torch.ones(episode_steps, 1, depth, 84, 84, 3, dtype=torch.uint8)
    episode = dataclasses.replace(_rollout(episode_steps, **_HOPPER), obs=stacks, next_obs=stacks)
    example, before = episode.map(lambda values: values[0]), psutil.Process().memory_info().rss
    replay = Replay(
        capacity, example, generator=torch.Generator(), max_episode_steps=episode_steps, frames=frames
    )
    for _ in range(2 * capacity // episode_steps):
        replay.add(episode)
    held, raw = psutil.Process().memory_info().rss - before, capacity * stacks[0, 0, 0].nbytes
    sizes = {"bytes": held, "raw_bytes": raw, "ratio": held / raw, "reserved_ratio": replay.nbytes / raw}
    return {"workload": "replay memory stacked images", "library": "scoutrl", **sizes}


def _checkpoint(replay: Replay) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path, start = Path(folder) / "replay.pt", time.perf_counter()
        save_tensors(path, "replay", 1, replay.state_dict())
        result = {"seconds": time.perf_counter() - start, "bytes": path.stat().st_size}
    return {"workload": "replay checkpoint", "library": "scoutrl", **result}


def _seconds_per_call(calls: dict[str, Callable[[], Any]], count: int) -> dict[str, float]:
    """The median of rounds taken in turn, in this thread's CPU time, so that other load matters little."""
    rounds: dict[str, list[float]] = {name: [] for name in calls}
    for _, (name, call) in itertools.product(range(_ROUNDS), calls.items()):
        call()
        start = time.thread_time()
        for _ in range(count):
            call()
        rounds[name].append((time.thread_time() - start) / count)
    return {name: float(np.median(seconds)) for name, seconds in rounds.items()}


def _rollout(steps: int, obs_size: int, action: torch.Tensor, episode_steps: int) -> Transition:
    obs = torch.rand(steps + 1, 1, obs_size, generator=torch.Generator().manual_seed(0))
    ended = torch.arange(1, steps + 1)[:, None] % episode_steps == 0
    return Transition(
        obs=obs[:-1],
        action=action.expand(steps, 1, *action.shape).clone(),
        reward=torch.ones(steps, 1),
        next_obs=obs[1:],
        terminated=ended,
        truncated=torch.zeros_like(ended),
    )


def _filled(size: int, task: dict[str, Any], priority_exponent: float = 0.0) -> Replay:
    rollout = _rollout(_CAPACITY // 100, **task)
    example, generator = rollout.map(lambda values: values[0]), torch.Generator().manual_seed(0)
    replay = Replay(size, example, generator=generator, priority_exponent=priority_exponent)
    for _ in range(size // len(rollout.reward)):
        replay.add(rollout)
    return replay


def _filled_sb3() -> Any:
    from stable_baselines3.common.buffers import ReplayBuffer

    buffer = ReplayBuffer(_CAPACITY, gym.spaces.Box(0, 1, (11,)), gym.spaces.Box(-1, 1, (3,)), device="cpu")
    # A million calls of `add` would take seconds. Pages that were never written would all be one page.
    for part in vars(buffer).values():
        if isinstance(part, np.ndarray):
            part.fill(0)
    buffer.full = True
    return buffer
