"""The suite for reward programs: what the shipped examples teach, by measures that they do not share."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import torch
from torch import Tensor

from ..algos import PPO
from ..core.recording import Episodes, record_episodes
from ..core.reward import Reward
from ..core.seeding import branch
from ..envs import make
from ..rewards import DelayedReturn, LaRe, Program
from .measurements import Measurements, Row
from .program_speed import program_speeds

_EPISODES = 100
_MAY_FALL = {"terminate_when_unhealthy": False}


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


@dataclass(frozen=True)
class Lesson:
    env: str
    reward: Callable[[], Reward | None]
    steps: int
    judge: Callable[[Episodes], dict[str, Tensor]]
    fields: tuple[str, ...] = ()
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    training_limit: int | None = None
    """A shorter time limit, for training only: a stunt is practised once an episode."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    num_envs: int | None = None

    def __call__(self, seed: int = 0) -> Row:
        limit = {"max_episode_steps": self.training_limit} if self.training_limit else {}
        options = {"env_kwargs": {**self.env_kwargs, **limit}, "num_envs": self.num_envs, "device": "cpu"}
        with PPO(self.env, PPO.Config(**self.settings), reward=self.reward(), seed=seed, **options) as agent:  # type: ignore[arg-type]
            agent.learn(self.steps, progress=False)
        with make(self.env, _EPISODES, env_kwargs=self.env_kwargs, device="cpu") as env:
            episodes = record_episodes(agent.policy, env, branch(seed, "evaluation"), self.fields)
        means = {name: values.float().mean().item() for name, values in self.judge(episodes).items()}
        return {"steps": agent.steps, "seed": seed, **means}


def _program(name: str) -> Callable[[], Reward]:
    return lambda: Program(source=example(name))


_HANDLE_STEPS = {"DoorClose": 150_000, "DrawerClose": 150_000, "HandlePress": 300_000, "WindowClose": 150_000}
_CONTACTS = ("torso_angle", "foot_touches_ground", "body_touches_ground")
_crafter = functools.partial(
    Lesson,
    "Crafter-v0",
    steps=150_000,
    judge=_ever,
    fields=("achievement_collect_wood", "achievement_place_table"),
    env_kwargs={"observation": "symbolic"},
)
_delayed = functools.partial(Lesson, "HalfCheetah-v5", steps=300_000, judge=_return)

MEASUREMENTS: Measurements = {
    "cheetah backwards": Lesson(
        "HalfCheetah-v5", _program("cheetah_backwards"), 400_000, _backwards, ("x_velocity",)
    ),
    "hopper flip": Lesson("Hopper-v5", _program("hopper_flip"), 1_000_000, _flips, _CONTACTS, _MAY_FALL, 200),
    "ant lies down": Lesson(
        "Ant-v5", _program("ant_lie_down"), 200_000, _lies_down, ("torso_height",), _MAY_FALL, 100
    ),
    **{
        f"handle {task}": Lesson(f"MetaWorld/{task}-v3", _program("move_handle"), steps, _ever, ("success",))
        for task, steps in _HANDLE_STEPS.items()
    },
    "key corridor": Lesson("MiniGrid-KeyCorridorS3R3-v0", _program("key_corridor"), 1_000_000, _return),
    "crafter program": _crafter(_program("crafter_table")),
    "crafter own reward": _crafter(lambda: None),
    "delayed with lare": _delayed(lambda: LaRe(source=example("cheetah_factors"))),
    "delayed alone": _delayed(DelayedReturn),
    "speed": program_speeds,
}
