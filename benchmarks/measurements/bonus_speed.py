"""What each bonus costs PPO, beside Stable-Baselines3 with RLeXplore's bonuses."""

import importlib
import importlib.util
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

from ...algos import PPO
from ...rewards import E3B, ICM, RIDE, RND, Count, NovelD, Reward
from ..peers import sb3
from .variants import seconds_by_turns

TASK = "MiniGrid-KeyCorridorS3R3-v0"
# RLeXplore has no NovelD, so its RND, which does less, stands in.
_BONUSES: dict[str, tuple[Callable[[], Reward], str | None]] = {
    "count": (Count, None),
    "rnd": (RND, "RND"),
    "icm": (ICM, "ICM"),
    "ride": (RIDE, "RIDE"),
    "noveld": (NovelD, "RND"),
    "e3b": (E3B, "E3B"),
}
_ROUNDS = 20


class _WithRLeXplore(BaseCallback):
    """Shows a bonus every step, and has it score and learn from every rollout."""

    def __init__(self, bonus: Any) -> None:
        super().__init__()
        self.bonus, self.seconds = bonus, 0.0
        self.steps: list[dict[str, torch.Tensor]] = []

    def _on_step(self) -> bool:
        seen = self.locals
        step = {
            "observations": seen["obs_tensor"],
            "actions": torch.as_tensor(seen["actions"]),
            "rewards": torch.as_tensor(seen["rewards"]),
            "terminateds": torch.as_tensor(seen["dones"]),
            "truncateds": torch.as_tensor(seen["dones"]),
            "next_observations": torch.as_tensor(seen["new_obs"]),
        }
        self.steps.append(step)
        started = time.perf_counter()
        self.bonus.watch(**step)
        self.seconds += time.perf_counter() - started
        return True

    def _on_rollout_end(self) -> None:
        rollout = {key: torch.stack([step[key] for step in self.steps]) for key in self.steps[0]}
        started, self.steps = time.perf_counter(), []
        self.bonus.compute(rollout)
        self.seconds += time.perf_counter() - started


def _peer_seconds(name: str, agent: PPO) -> tuple[float, float]:
    """For one iteration: in all, and in the bonus. It gets the raw codes, which are its cheapest input."""
    settings = agent.config.to_dict() | {"encoder": "flat"}
    env = sb3.vector_env(TASK, agent.env.num_envs, settings, seed=0)
    make_bonus = getattr(importlib.import_module("rllte.xplore.reward"), name)
    model = sb3.ppo("sb3", env, settings, 0)
    callback = _WithRLeXplore(make_bonus(env, obs_norm_type="none"))
    model.learn(0)
    started = time.perf_counter()
    model.learn(agent.steps_per_iteration, callback=callback, reset_num_timesteps=False)
    return time.perf_counter() - started, callback.seconds


def bonus_speeds() -> Iterator[dict[str, Any]]:
    agents = {"none": PPO(TASK, device="cpu")}
    agents |= {name: PPO(TASK, reward=build(), device="cpu") for name, (build, _) in _BONUSES.items()}
    times = seconds_by_turns(agents, _ROUNDS)
    seconds = {
        name: float(np.median(each)) * agents[name].steps_per_iteration for name, each in times.items()
    }
    steps, measured = agents["none"].steps_per_iteration, {}
    yield {"workload": "PPO alone", "steps/s": round(steps / seconds["none"])}
    for name, (_, peer) in _BONUSES.items():
        row = {
            "steps/s": round(steps / seconds[name]),
            "share of PPO's": float(np.median(times["none"] / times[name])),
        }
        if peer and importlib.util.find_spec("rllte"):
            if peer not in measured:
                measured[peer] = _peer_seconds(peer, agents["none"])
            total, in_bonus = measured[peer]
            row |= {"SB3 with RLeXplore": round(steps / total), "lead": total / seconds[name]}
            row["lead of the bonus alone"] = in_bonus / (seconds[name] - seconds["none"])
        yield {"workload": f"PPO with {name}", **row}
