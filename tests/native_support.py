"""Building native environments, and carrying states over from the `minigrid` package."""

import gymnasium as gym
import numpy as np
import torch

from scoutrl.core.tree import tree_items, tree_map
from scoutrl.envs.native import _BUILDERS, classic, make_native, task_ids
from scoutrl.envs.native.grid import state as layout

GRID_IDS = [env_id for env_id in task_ids() if env_id.startswith("MiniGrid")]
CLASSIC_IDS = list(classic.TASKS)


def native(env_id, num_envs=1, seed=0, device="cpu", **env_kwargs):
    return make_native(
        env_id, num_envs=num_envs, seed=seed, device=torch.device(device), env_kwargs=env_kwargs
    )


def one_id_for_each_kernel():
    tasks = (native_task(env_id) for env_id in task_ids())
    return list({(task.reset, task.step, task.observe): task.name for task in tasks}.values())


def native_task(env_id):
    """The description alone, which compiles nothing."""
    return _BUILDERS[env_id](env_id)


def random_actions(env, steps, seed=0):
    generator = torch.Generator().manual_seed(seed)
    if isinstance(env.action_space, gym.spaces.Discrete):
        return torch.randint(int(env.action_space.n), (steps, env.num_envs), generator=generator)
    return 2 * torch.randn(steps, env.num_envs, *env.action_space.shape, generator=generator)


def states_of(env):
    return env.state_dict()["state"].numpy()


def start_from(env, states):
    """Begin episodes in the given states, and return their observations."""
    env.reset()
    saved = env.state_dict()
    given = torch.as_tensor(np.array(states))
    saved["state"][:, : given.shape[1]] = given
    return env.load_state_dict(saved)


def grid_reference(env_id, **env_kwargs):
    return gym.make(f"minigrid:{env_id}", disable_env_checker=True, **env_kwargs)


def _pack(thing):
    if thing is None:
        return layout.EMPTY
    kind, color, door_state = thing.encode()
    cell = layout.colored(kind, color) | door_state << layout.DOOR_SHIFT
    if thing.contains:
        cell |= layout.HOLDS_KEY | thing.contains.encode()[1] << layout.CONTENT_SHIFT
    return cell | {"goal": layout.TARGET, "lava": layout.TRAP}.get(thing.type, 0)


def encode_level(reference):
    """The native state of a level that the reference has just generated."""
    world = reference.unwrapped
    things = world.grid.grid
    state = np.zeros(layout.CELLS + len(things), np.int16)
    cells = state[layout.CELLS :]
    cells[:] = [_pack(thing) for thing in things]
    state[[layout.X, layout.Y, layout.DIRECTION, layout.CARRIED]] = (
        *world.agent_pos,
        world.agent_dir,
        layout.EMPTY,
    )

    for name in ("obj", "door", "blue_door"):
        if hasattr(world, name):
            cells[things.index(getattr(world, name))] |= layout.TARGET
    for name, flag in (("success_pos", layout.TARGET), ("failure_pos", layout.TRAP)):
        if hasattr(world, name):
            x, y = getattr(world, name)
            cells[y * world.width + x] |= flag
    (state[layout.GOAL_AT],) = np.flatnonzero(cells & layout.TARGET)

    locked = np.flatnonzero(cells & layout.LOCKED)
    if hasattr(world, "red_door"):
        state[layout.DOOR_AT] = things.index(world.red_door)
    elif len(locked) == 1:
        state[layout.DOOR_AT] = locked[0]
    if "LockedRoom" in type(world).__name__:
        colors = ["red", "green", "blue", "purple", "yellow", "grey"]
        state[layout.KEY_ROOM_COLOR] = colors.index(world.mission.split(" room,")[0].split()[-1])
    return state


def record(result):
    """Copies of all that a step returned."""
    names = ("obs", "final_obs", "reward", "terminated", "truncated")
    return tree_map(
        torch.clone, {name: getattr(result, name) for name in names} | {"fields": dict(result.fields)}
    )


def trajectory(env, actions):
    return tuple(record(env.step(action)) for action in actions)


def same(tree, other):
    return all(equal for _, equal in tree_items(tree_map(torch.equal, tree, other)))
