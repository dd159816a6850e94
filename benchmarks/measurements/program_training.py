"""What the example reward programs teach, by measures that they do not share."""

import math
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import Any

import torch
from torch import Tensor

from ...algos import PPO
from ...core.reward import Reward
from ...core.rollout.recording import Episodes, record_episodes
from ...core.seeding import branch
from ...envs import make
from ...rewards import DelayedReturn, LaRe, Program
from ..json_files import Row

_EPISODES = 100


def example(name: str) -> str:
    files = resources.files("scoutrl.rewards.design")
    return (files / "examples" / f"{name}.py").read_text(encoding="utf-8")


def _mean(episodes: Episodes, values: Tensor) -> Tensor:
    return episodes.total(values) / episodes.lengths


def _backwards(episodes: Episodes) -> dict[str, Tensor]:
    return {"backward speed": -_mean(episodes, episodes.steps.next_fields["x_velocity"])}


def longest_turn_in_flight(episodes: Episodes) -> Tensor:
    """In radians, either way round, between two steps that touch the ground."""
    before, after = episodes.steps.fields, episodes.steps.next_fields
    touches = (after["foot_touches_ground"] + after["body_touches_ground"] > 0) | ~episodes.running
    turned = longest = torch.zeros(touches.shape[1])
    for turn, is_down in zip(after["torso_angle"] - before["torso_angle"], touches, strict=True):
        turned = torch.where(is_down, 0, turned + turn)
        longest = torch.maximum(longest, turned.abs())
    return longest


def _flips(episodes: Episodes) -> dict[str, Tensor]:
    turn = longest_turn_in_flight(episodes)
    return {"full turn in one flight": turn >= 2 * math.pi, "longest turn": turn}


def _lies_down(episodes: Episodes) -> dict[str, Tensor]:
    share = _mean(episodes, (episodes.steps.next_fields["torso_height"] < 0.3).float())
    return {"lies down": share >= 0.8, "share of steps below 0.3 m": share}


def _ever(episodes: Episodes) -> dict[str, Tensor]:
    return {name: episodes.total(values) > 0 for name, values in episodes.steps.next_fields.items()}


def _return(episodes: Episodes) -> dict[str, Tensor]:
    return {"return": episodes.total(episodes.steps.reward)}


_JUDGES: dict[str, Callable[[Episodes], dict[str, Tensor]]] = {
    "backwards": _backwards,
    "flips": _flips,
    "lies down": _lies_down,
    "ever": _ever,
    "return": _return,
}


def train_and_judge(
    env: str,
    steps: int,
    judge: str,
    program: str | None = None,
    delayed: bool = False,
    fields: Sequence[str] = (),
    env_kwargs: Mapping[str, Any] | None = None,
    training_limit: int | None = None,
    seed: int = 0,
) -> Row:
    """Train PPO on an example program, and judge 100 episodes by `fields`.

    Args:
        delayed: The task's reward comes only at an episode's end, and the program gives LaRe its factors.
        training_limit: A shorter time limit, for training only: a stunt is practised once an episode.
    """
    reward: Reward | None = DelayedReturn() if delayed else None
    if program:
        reward = (LaRe if delayed else Program)(source=example(program))
    limit = {"max_episode_steps": training_limit} if training_limit else {}
    with PPO(
        env, reward=reward, seed=seed, env_kwargs={**(env_kwargs or {}), **limit}, device="cpu"
    ) as agent:
        agent.learn(steps, progress=False)
    with make(env, _EPISODES, env_kwargs=env_kwargs, device="cpu") as batch:
        episodes = record_episodes(agent.policy, batch, branch(seed, "evaluation"), fields)
    means = {name: values.float().mean().item() for name, values in _JUDGES[judge](episodes).items()}
    return {"steps": agent.steps, "seed": seed, **means}
