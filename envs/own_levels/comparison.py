"""Playing the kernel beside the class, which notices an edited or a later version of MiniGrid itself."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from minigrid.core.actions import Actions
from minigrid.core.world_object import Ball, Box, Door, Floor, Goal, Key, Lava, Wall

from ...core.words import encode_words
from ..gymnasium.recipe import PlainEnv
from ..native.driver import NativeEnv
from ..native.grid.state import CARRIED, KEY, RED, colored
from .encoding import Encoder
from .rules import NotNative, Rules
from .task import mission_length

_STEPS = 100
_BUSY_ACTIONS = (0, 1, 2, 2, 2, 3, 3, 4, 5, 5, 6)
_PLAIN_THINGS: tuple[Callable[[], Any], ...] = (lambda: None, Wall, Floor, Goal, Lava, Key, Ball)
_THINGS_TO_OPEN: tuple[Callable[[], Any], ...] = (
    functools.partial(Door, "red"),
    functools.partial(Door, "red", is_open=True),
    functools.partial(Door, "red", is_locked=True),
    functools.partial(Door, "blue", is_locked=True),
    lambda: Box("red", Key()),
)


def compare_episode(kernel: NativeEnv, env: PlainEnv, state: np.ndarray, observation: Any, seed: int) -> None:
    """Play at random from the start that `env` has just given."""
    difference = NotNative(f"an episode with the seed {seed} went differently in the kernel")
    if not _same_observation(_begin(kernel, state), observation):
        raise difference
    actions = [action for action in _BUSY_ACTIONS if action in kernel.action_space]
    for action in np.random.default_rng(seed).choice(actions, _STEPS).tolist():
        step, expected = kernel.step(torch.tensor([action])), env.step(action)
        terminated, truncated = expected[2:4]
        if not _same_outcome(step, expected) or step.truncated.item() != (truncated and not terminated):
            raise difference
        if terminated or truncated:
            return


def compare_encounters(kernel: NativeEnv, env: PlainEnv, rules: Rules) -> None:
    """Put each kind of object before the agent and try each action on it, with and without a key."""
    world: Any = env.unwrapped
    x, y = world.agent_pos
    sides = enumerate(((x + 1, y), (x, y + 1), (x - 1, y), (x, y - 1)))
    free = [(way, at) for way, at in sides if world.grid.get(*at) is None and not _ends_memory(world, at)]
    if not free or world.grid.get(x, y) is not None:
        return
    direction, ahead = free[0]
    things = _PLAIN_THINGS + _THINGS_TO_OPEN * (rules.ending != "memory")
    for build, action, has_key in itertools.product(things, range(Actions.forward, rules.actions), (0, 1)):
        world.grid.set(*ahead, thing := build())
        world.agent_pos, world.agent_dir, world.step_count = (x, y), direction, 0
        world.carrying = Key("red") if has_key else None
        state = Encoder(rules, mission_length(kernel.observation_space)).encode(world)
        if has_key:
            state[CARRIED] = colored(KEY, RED)
        _begin(kernel, state)
        if not _same_outcome(kernel.step(torch.tensor([action])), env.step(action)):
            met = f"a {thing.type}" if thing else "nothing"
            raise NotNative(
                f"the action {Actions(action).name} with {met} ahead went differently in the kernel"
            )


def _ends_memory(world: Any, position: tuple[int, int]) -> bool:
    return any(np.array_equal(position, vars(world).get(name, ())) for name in ("success_pos", "failure_pos"))


def _begin(kernel: NativeEnv, state: np.ndarray) -> Any:
    kernel.reset()
    kernel.host_states()[0] = state
    return kernel.observe()


def _same_outcome(step: Any, expected: tuple[Any, ...]) -> bool:
    observation, reward, terminated = expected[:3]
    is_same_ending = step.reward.item() == np.float32(reward) and step.terminated.item() == terminated
    return is_same_ending and _same_observation(step.final_obs, observation)


def _same_observation(obs: Any, expected: Any) -> bool:
    if not isinstance(obs, dict):
        return np.array_equal(obs.numpy()[0], expected)
    if "mission" in obs:
        expected = expected | {"mission": encode_words(expected["mission"], obs["mission"].shape[1])}
    return all(np.array_equal(obs[key].numpy()[0], expected[key]) for key in obs if key != "tv")
