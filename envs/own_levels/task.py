"""The native task that plays levels from a `Generator`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from minigrid.core.world_object import WorldObj
from torch import Tensor

from ...core.spaces import Words, observation_leaves
from .. import registry
from ..native.grid import catalog, levels, observations
from ..native.grid.rendering import render_in
from ..native.grid.state import CARRIED, CELLS, GridLayout, color_of, kind_of
from ..native.task import StateField, Task
from .encoding import HAS_ONE_GOAL, HAS_ONE_LOCK, MISSION
from .rules import NotNative, Rules

_OF_THE_LOCK = tuple(name for name in catalog.ONE_LOCK if name not in catalog.CARRYING)
_GOALS = {"goal": "The goal square", "pick up": "The object to pick up"}


def mission_length(space: spaces.Space[Any]) -> int:
    mission = space.spaces.get("mission") if isinstance(space, spaces.Dict) else None
    return mission.shape[0] if isinstance(mission, Words) else 0


def level_task(
    name: str, rules: Rules, space: spaces.Space[Any], samples: Sequence[np.ndarray], world: Any
) -> Task:
    """`space` is that of the gymnasium backend, `samples` decide the fields, and `world` is for drawing."""
    layout = GridLayout(
        rules.width,
        rules.height,
        rules.max_steps,
        see_through_walls=rules.see_through_walls,
        can_pick_up=rules.ending != "memory",
        full_view=rules.full_view,
        view_size=rules.agent_view_size,
        tv=catalog.TV_MODES[rules.noisy_tv],
    )
    scratch = CELLS + rules.width * rules.height
    is_usual = np.all(samples, axis=0)[scratch:]
    names = (*catalog.CARRYING, *_OF_THE_LOCK * bool(is_usual[HAS_ONE_LOCK]), "open_doors", "locked_doors")
    goal = _GOALS.get(rules.ending, "What ends the episode with a reward")
    if (known := catalog.LEVELS.get(name)) and not registry.is_redefined(name):
        names, goal = tuple(each for each in known.fields if each != "mission_room_color"), known.goal

    def draw(state: np.ndarray) -> np.ndarray:
        world.carrying = WorldObj.decode(kind_of(state[CARRIED]), color_of(state[CARRIED]), 0)
        return render_in(world, layout, state)

    words = mission_length(space)
    task = catalog.grid_task(
        name, catalog.Level(levels.draw_only, layout, names, goal, MISSION + words), draw
    )
    fields = dict(task.fields)
    for field, flag in {"goal_position": HAS_ONE_GOAL, **dict.fromkeys(_OF_THE_LOCK, HAS_ONE_LOCK)}.items():
        if field in fields:
            fields[field] = _minus_one_unless(fields[field], scratch + flag)
    task = dataclasses.replace(
        task, action_space=spaces.Discrete(rules.actions), max_episode_steps=rules.time_limit, fields=fields
    )
    return _observing(task, space)


def _observing(task: Task, space: spaces.Space[Any]) -> Task:
    ours: Any = task.observation_space
    observe = task.observe
    if not isinstance(space, spaces.Dict):
        ours, observe = ours["image"], observations.observe_image
    elif mission_length(space):
        if "tv" in ours.spaces:
            raise NotNative("it has both a mission and a noisy TV")
        ours = spaces.Dict({**ours.spaces, "mission": space["mission"]})
        observe = observations.observe_with_mission
    if observation_leaves(ours) != observation_leaves(space):
        raise NotNative("its observation_space is not MiniGrid's")
    return dataclasses.replace(task, observation_space=ours, observe=observe)


def _minus_one_unless(field: StateField, flag: int) -> StateField:
    def read(state: Tensor) -> Tensor:
        is_defined = state[:, flag].bool().view(-1, *[1] * len(field.shape))
        return torch.where(is_defined, field.read(state).long(), -1)

    return StateField(f"{field.description}; -1 in a level with none or several", read, field.shape)
