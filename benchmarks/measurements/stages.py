"""Rewards from a few videos of opening a drawer: how they judge a near miss, and what they teach."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...algos import PPO, SAC
from ...core.env import Env
from ...core.reward import RewardContext
from ...envs import make
from ...rewards import PictureClassifier, Program, Stages
from ...rewards.judges.progress import evenly
from ...rewards.llm.image_text import FrozenEncoder

TASK = "MetaWorld/DrawerOpen-v3"
_STEPS, _FRAMES, _VIDEOS = 110, 12, 5
_MISS = 0.1  # metres to the side of the handle
_SPARSE = "def reward(s, action, prev):\n    return s.success"


def drawer_stages(camera: int, seed: int = 0) -> Iterator[dict[str, Any]]:
    """Trained on five successes. Tested on five others, and on five in which the hand misses the handle."""
    with make(TASK, _VIDEOS, env_kwargs=_view(camera)) as env:
        videos, _ = _film(env, 4 * seed, 0.0)
        idle, _ = _film(env, 4 * seed + 1, None)
        tests = [_film(env, 4 * seed + 2, 0.0), _film(env, 4 * seed + 3, _MISS)]
        context = RewardContext.of(env, 0.99, seed)
    pictures = [frame for films, _ in tests for film in films for frame in film]
    is_open = torch.cat([success.flatten() for _, success in tests])
    encoder = FrozenEncoder("facebook/dinov2-small")
    for reward in (Stages(videos, encoder=encoder), PictureClassifier(videos, encoder=encoder)):
        reward.bind(context)
        reward.judge([frame for film in idle for frame in film])
        values = reward.judge(pictures)
        lead = values[is_open, None] - values[~is_open]
        auc = ((lead.sign() + 1) / 2).mean().item()
        yield {"reward": reward.name, "AUC": auc, "frames": len(values), "successes": int(is_open.sum())}


def drawer_policy(reward: str, camera: int, steps: int, seed: int = 0, algo: str = "ppo") -> dict[str, Any]:
    """PPO or SAC on `stages` alone, or on the `sparse` reward of 1 for each step with the drawer open."""
    with make(TASK, _VIDEOS, env_kwargs=_view(camera)) as env:
        teacher = Stages(_film(env, 4 * seed, 0.0)[0]) if reward == "stages" else Program(source=_SPARSE)
    learner, config = (PPO, PPO.Config()) if algo == "ppo" else (SAC, SAC.Config(preset="fast", noise="pink"))
    with learner(TASK, config, env_kwargs=_view(camera), reward=teacher, seed=seed) as agent:
        summary = agent.learn(steps, eval_episodes=50, progress=False)
    return {
        "reward": reward,
        "seed": seed,
        **{key: summary[key] for key in ("eval_success_rate", "eval_return")},
    }


def _view(camera: int) -> dict[str, int]:
    return {"render_camera_id": camera, "render_width": 224, "render_height": 224}


def _film(env: Env, seed: int, miss: float | None) -> tuple[list[list[np.ndarray]], Tensor]:
    """An episode in each environment, and which of its frames show success.

    Without `miss`, it acts at random.
    """
    env.reset(seed)
    generator, times = torch.Generator().manual_seed(seed), evenly(_STEPS, _FRAMES)
    handle = env.current_fields()["object_position"] + torch.tensor([miss or 0.0, 0, -0.02])
    films, successes = [[] for _ in range(env.num_envs)], []  # type: ignore[var-annotated]
    for time in range(_STEPS):
        action = 2 * torch.rand(env.num_envs, 4, generator=generator) - 1
        step = env.step(
            action if miss is None else _pull(env.current_fields()["hand_position"], handle, time)
        )
        if time in times:
            successes.append(step.fields["success"] > 0)
            for index, film in enumerate(films):
                film.append(env.render(index))
    return films, torch.stack(successes, 1)


def _pull(hand: Tensor, handle: Tensor, time: int) -> Tensor:
    """Above the handle, down into it, and back."""
    offset = [0, 0, 0.2] if time < 25 else [0, 0, 0] if time < 60 else [0, -0.2, 0]
    move = (10 * (handle + torch.tensor(offset) - hand)).clamp(-1, 1)
    return torch.cat([move, -torch.ones(len(move), 1)], 1)
