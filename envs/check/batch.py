"""Running the batch that training would use, and timing it."""

import copy
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.env import Env
from ...core.tree import path_name, tree_items, tree_map
from ..gymnasium.masks import MaskFormat
from ..mujoco.limits import joints_beyond_limits
from .report import Report, brief, random_play
from .values import FINITE_FIX

_MOST_STEPS = 1000


def check_batch(env: Env, report: Report, seconds: float, judge_episodes: bool) -> None:
    """`judge_episodes` is for tasks that exist only as a batch, where nothing else has looked at them."""
    report.facts.setdefault("observations", brief(env.observation_space))
    report.facts.setdefault("actions", brief(env.action_space))
    env.finish_curricula()  # or playing would move one, and the same seed would then start elsewhere
    first = tree_map(torch.clone, env.reset(1))
    if judge_episodes and env.backend == "mujoco":
        _check_start(env, report)
    _play(env, report, seconds)
    if not judge_episodes:
        return
    if not all(same for _, same in tree_items(tree_map(_same, first, env.reset(1)))):
        is_native = env.backend == "native"
        fix = "Overwrite the whole state in `reset`." if is_native else "Draw all randomness from `noise`."
        report.error("seeding", "One seed gives two different starts.", fix)
    if env.max_episode_steps:
        report.facts["time limit"] = f"{env.max_episode_steps:,} steps"
    else:
        report.warning("time limit", "There is no time limit.", "Set max_episode_steps.")


def _check_start(env: Any, report: Report) -> None:
    if joints := joints_beyond_limits(env.model, env.state.qpos):
        report.warning(
            "start",
            f"Episodes start outside the limits of these joints, which then jerk back: {'; '.join(joints)}.",
            "Give the model a keyframe named home, set start_keyframe, or change initial_state.",
        )


def _play(env: Env, report: Report, seconds: float) -> None:
    space = copy.deepcopy(env.action_space)
    space.seed(0)
    deadline, spent, steps = time.monotonic() + seconds, 0.0, 0
    rewards, endings = [], []
    while steps < _MOST_STEPS and (steps == 0 or time.monotonic() < deadline):
        if (masks := env.current_action_mask()) is None:
            actions = [space.sample() for _ in range(env.num_envs)]
        else:
            form = MaskFormat(space, "info")
            actions = [form.sample(mask, space.np_random) for mask in masks.numpy()]
        batch = torch.from_numpy(np.array(actions))
        started = time.perf_counter()
        step = env.step(batch)
        spent, steps = spent + time.perf_counter() - started, steps + 1
        rewards.append(step.true.reward.clone())
        endings.append(step.true.ended.clone())
        observed = {path_name(path): values for path, values in tree_items(step.final_obs)}
        for name, values in (observed | {"reward": step.reward}).items():
            if not values.isfinite().all():
                report.error(f"finiteness of {name}", f"In a batch, {name} is not finite.", FINITE_FIX)
    report.facts.setdefault("random play", _returns(torch.stack(rewards), torch.stack(endings)))
    speed = (
        f"{steps * env.num_envs / spent:,.0f} steps/s in a batch of {env.num_envs} ({env.backend} backend)"
    )
    report.facts["speed"] = "; ".join(filter(None, [report.facts.pop("speed", ""), speed]))


def _returns(rewards: Tensor, ended: Tensor) -> str:
    """Each environment gives as many episodes as the slowest, or the mean would favour short ones."""
    finished = ended.sum(0)
    episodes_each = max(1, int(finished.min()))
    is_counted = ended.cumsum(0) - ended.long() < episodes_each
    mean = float(rewards[is_counted].double().sum()) / (episodes_each * len(finished))
    line = random_play(rewards.numel(), episodes_each * len(finished), mean)
    unfinished = int((finished == 0).sum())
    return f"{line} so far ({unfinished} had not ended)" if unfinished else line


def _same(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first.nan_to_num(), second.nan_to_num())
