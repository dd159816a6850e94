"""How fast reward programs run: beside plain Python for each environment, and within PPO."""

import functools
import inspect
import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ...algos import PPO
from ...rewards.programs import Program, compile_reward

ENVS = 1024
TASK = "Hopper-v5"
_REACHING = {"hand": (3,), "puck": (3,), "goal": (3,), "gripper": ()}
_ROUNDS = 9


def pick_and_place(s: Any, action: Any, prev: Any) -> dict[str, Any]:
    reach = np.linalg.norm(s.hand - s.puck)
    place = np.linalg.norm(s.puck - s.goal)
    progress = np.linalg.norm(prev.puck - prev.goal) - place
    terms = {"reach": 1 - np.tanh(10 * reach)}
    terms["effort"] = -0.01 * np.sum(np.square(action))
    is_held = reach < 0.04 and s.gripper < 0.5
    if is_held:
        terms["grasp"] = 0.5
        terms["lift"] = 2 * np.clip(s.puck[2] - 0.02, 0, 0.1)
        terms["place"] = math.exp(-5 * place) + 10 * progress
    elif reach < 0.1:
        terms["grasp"] = 0.25 * (1 - s.gripper)
    else:
        sideways = float(np.linalg.norm(s.hand[:2] - s.puck[:2]))
        terms["align"] = -0.5 * min(sideways, 0.3)
    if place < 0.05:
        terms["success"] = 5.0
    return terms


_HOPPING = """
def reward(s, action, prev, memory):
    height, angle = s.torso_height, s.torso_angle
    terms = {"speed": 1 - np.tanh(abs(s.x_velocity - 2))}
    terms["effort"] = -0.01 * np.sum(np.square(action))
    terms["smooth"] = -0.01 * np.linalg.norm(s.joint_speeds - prev.joint_speeds)
    is_upright = height > 0.9 and abs(angle) < 0.15
    if is_upright:
        terms["posture"] = 0.5
        terms["hop"] = 2 * np.clip(height - 1.2, 0, 0.3)
        terms["progress"] = math.exp(-5 * angle**2) * max(s.x_velocity, 0)
    elif height > 0.8:
        terms["posture"] = 0.25 * (1 - abs(angle))
    else:
        terms["fall"] = -0.5 * min(np.linalg.norm(s.joint_angles), 3)
    best = {best}
    if s.x_position > best:
        terms["record"] = 5 * (s.x_position - best)
        memory["best"] = s.x_position
    return terms
"""


def _seconds(runs: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Medians. The runs take turns, so that a drift in the machine's speed reaches them all."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds + 1):
        for name, run in runs.items():
            started = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def beside_python() -> dict[str, Any]:
    """Python gets its rows ready-made, and is not charged for gathering the results."""
    generator, repeats = torch.Generator().manual_seed(0), 20
    s, prev = (
        {name: 0.2 * torch.rand(ENVS, *shape, generator=generator) for name, shape in _REACHING.items()}
        for _ in range(2)
    )
    action = torch.rand(ENVS, 4, generator=generator)

    def rows(fields: Mapping[str, torch.Tensor]) -> list[SimpleNamespace]:
        return [
            SimpleNamespace(**{name: fields[name].numpy()[row] for name in fields}) for row in range(ENVS)
        ]

    arguments = list(zip(rows(s), action.numpy(), rows(prev), strict=True))
    program = compile_reward(
        inspect.getsource(pick_and_place), _REACHING, action_shape=(4,), function="pick_and_place"
    )
    runs = {
        "python": lambda: [pick_and_place(*each) for each in arguments],
        "batched": lambda: [program.terms(s, action, prev) for _ in range(repeats)],
    }
    seconds = _seconds(runs, 5 * _ROUNDS)
    python, batched = seconds["python"], seconds["batched"] / repeats
    row = {"µs in Python": round(1e6 * python), "µs batched": round(1e6 * batched), "lead": python / batched}
    return {"environments": ENVS, **row}


def within_ppo() -> Iterator[dict[str, Any]]:
    """The learning rate is all but 0, so that every agent's episodes, and their physics, cost the same."""
    sources = {"a program": "prev.x_position", "a program with memory": 'memory.get("best", 0.0)'}
    rewards = {name: Program(source=_HOPPING.replace("{best}", best)) for name, best in sources.items()}
    config = PPO.Config(lr=1e-12)
    agents = {
        name: PPO(TASK, config, reward=each, device="cpu") for name, each in {"none": None, **rewards}.items()
    }
    seconds = _seconds({name: functools.partial(each.iterate, 0.0) for name, each in agents.items()}, _ROUNDS)
    steps = agents["none"].steps_per_iteration
    yield {"workload": f"PPO alone on {TASK}", "steps/s": round(steps / seconds["none"])}
    for name in rewards:
        row = {"steps/s": round(steps / seconds[name]), "added time": seconds[name] / seconds["none"] - 1}
        yield {"workload": f"PPO with {name}", **row}
    for agent in agents.values():
        agent.close()
