"""The trajectories that exploring has found, played again to see every state along them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...core.env import Env
from ...core.errors import TrainingError
from ...core.files import atomic_write
from ...core.tree import Tree, tree_items, tree_map
from .gain import Gain


class Trajectory(NamedTuple):
    start: dict[str, Tensor]
    """One row of `Env.save_instances`."""
    actions: Tensor
    gain: float
    """What exploring measured."""


class Demonstrations(NamedTuple):
    """All the steps of some trajectories, one after another, on the CPU."""

    steps: dict[str, Tree]
    """The arguments of `Dataset.from_arrays`."""
    states: dict[str, Tensor]
    """The saved environment before each step."""
    gain_to_come: Tensor
    lengths: Tensor
    """Of each trajectory."""

    def save(self, path: Path) -> None:
        arrays = {"/".join(map(str, keys)): values.numpy() for keys, values in tree_items(self.steps)}
        with atomic_write(path) as file:
            np.savez_compressed(file, **arrays)


def replay(env: Env, trajectories: Sequence[Trajectory], gain: Gain) -> Demonstrations:
    """Play the trajectories in `env`, which drops its episodes. Each must earn what it did before."""
    groups = (trajectories[i : i + env.num_envs] for i in range(0, len(trajectories), env.num_envs))
    episodes = [episode for group in groups for episode in _replay_together(env, group, gain)]
    steps = tree_map(lambda *each: torch.cat(each), *episodes)
    states, gain_to_come = steps.pop("state"), steps.pop("gain_to_come")
    return Demonstrations(steps, states, gain_to_come, torch.tensor([len(t.actions) for t in trajectories]))


def _replay_together(env: Env, trajectories: Sequence[Trajectory], gain: Gain) -> list[dict[str, Any]]:
    count, everyone = len(trajectories), torch.arange(env.num_envs)
    # Spare environments repeat the first trajectory, and those that have finished begin their actions again.
    padded = [*trajectories, *[trajectories[0]] * (env.num_envs - count)]
    times = torch.arange(max(len(each.actions) for each in trajectories))
    actions = torch.stack([each.actions[times % len(each.actions)] for each in padded], 1)
    starts = tree_map(lambda *each: torch.cat(each), *(each.start for each in padded))
    obs, rows = env.restore_instances(everyone, starts, with_rng=True), []

    def kept(values: Tensor) -> Tensor:
        return values[:count].to("cpu", copy=True)

    for action in actions.to(env.device):
        before = tree_map(kept, {"observations": obs, "actions": action})
        before["state"] = env.save_instances(everyone[:count])
        step = env.step(action)
        after = {"next_observations": step.final_obs, "rewards": step.reward, "terminated": step.terminated}
        rows.append(before | tree_map(kept, after))
        obs = step.obs
    steps, episodes = tree_map(lambda *each: torch.stack(each, 1), *rows), []
    for row, trajectory in enumerate(trajectories):
        length = len(trajectory.actions)
        episode = tree_map(lambda values, row=row, length=length: values[row, :length], steps)
        gains = gain.of_step(episode["rewards"].numpy(), episode["terminated"].numpy(), 1 + np.arange(length))
        if not np.isclose(gains.sum(), trajectory.gain, rtol=1e-3, atol=0):
            raise TrainingError(
                f"The same actions from the same saved state of {env.name} earned {trajectory.gain:.6g} and "
                f"then {gains.sum():.6g}. Go-Explore needs a task that keeps all that changes in its state."
            )
        episode["gain_to_come"] = torch.from_numpy(gains).flip(0).cumsum(0).flip(0)
        episode["truncated"] = (times[:length] == length - 1) & ~episode["terminated"]
        episodes.append(episode)
    return episodes
