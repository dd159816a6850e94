"""The two ways to play one episode with each of many genomes: in one kernel, or step by step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...core.actions import ActionScaler
from ...core.env import Env, Seed, Step
from ...core.errors import ConfigError
from ...core.transition import Transition
from ...core.tree import Tree, tree_map
from ...envs.native.driver import NativeEnv
from ...envs.native.episodes import EpisodeKernel
from .descriptors import Episodes
from .fitness import Fitness
from .genome import Network
from .search import Array


@dataclass(frozen=True, kw_only=True)
class Recording:
    """What to keep of each episode."""

    fields: Sequence[str]
    times: Array
    frame_times: Array
    """Empty for no images; otherwise among `times`."""
    frame_size: int
    keeps_steps: bool = False


class PlayedSteps(NamedTuple):
    """The steps of many episodes, as a genome's network sees them."""

    genome: Tensor
    """The row of the genome that took each."""
    inputs: Tensor
    action: Tensor
    reward: Tensor
    next_inputs: Tensor
    terminated: Tensor

    @classmethod
    def joined(cls, parts: Sequence["PlayedSteps"]) -> "PlayedSteps":
        return cls(*map(torch.cat, zip(*parts, strict=True)))


class FusedRollout:
    def __init__(self, env: NativeEnv, network: Network) -> None:
        self.task = env.task
        self.kernel = EpisodeKernel(
            env.task, network.widths, env.device, network.shift_and_scale, network.unit_biases
        )
        self.bytes_per_time = 8 * env.task.state_size

    def play(self, genomes: Array, recording: Recording, seed: Seed) -> Episodes:
        *totals, states = self.kernel.play(genomes, recording.times, seed)
        returns, lengths = (values.cpu().numpy().copy() for values in totals)
        fields = {}
        for name in recording.fields:
            if name == "step_count":
                fields[name] = np.minimum(recording.times, lengths[:, None]).astype(np.float32)
            else:
                values = self.task.fields[name].read(states.flatten(0, 1)).to("cpu", torch.float32, copy=True)
                fields[name] = values.unflatten(0, states.shape[:2]).numpy()
        frames = None
        if len(recording.frame_times):
            chosen = states.cpu().numpy()[:, np.searchsorted(recording.times, recording.frame_times)]
            frames = self._draw(chosen.reshape(-1, chosen.shape[2]), recording.frame_size)
            frames = frames.reshape(*chosen.shape[:2], *frames.shape[1:])
        return Episodes(
            returns=returns,
            lengths=lengths,
            times=recording.times,
            fields=fields,
            frames=frames,
        )

    def _draw(self, states: Array, size: int) -> Array:
        if self.task.render_batch is not None:
            return self.task.render_batch(states, size)
        if self.task.render is None:
            raise ConfigError(f"{self.task.name} cannot be drawn: its Task has no render function.")
        return np.stack([_resized(self.task.render(state), size) for state in states])


class SteppedRollout:
    """`env_for(count)` gives a batch of at least that many environments. `fitness` replaces their rewards."""

    def __init__(
        self, env: Env, network: Network, env_for: Callable[[int], Env], fitness: Fitness | None = None
    ) -> None:
        self.network, self.env_for, self.fitness, self.bytes_per_time = network, env_for, fitness, 0
        self.to_env = ActionScaler(network.spec.action).to(env.device)

    def play(self, genomes: Array, recording: Recording, seed: Seed) -> Episodes:
        # An environment resets as it ends, so the last image is the one before the last action.
        latest = np.full((len(genomes), 1), recording.times[-1] - 1)
        episodes = self._play(genomes, recording, seed, np.minimum(recording.frame_times, latest))
        ends = episodes.lengths[:, None] - 1
        if len(recording.frame_times) and (ends < latest).any():  # now that the ends are known, play again
            return self._play(genomes, recording, seed, np.minimum(recording.frame_times, ends))
        return episodes

    @torch.no_grad()
    def _play(self, genomes: Array, recording: Recording, seed: Seed, frame_times: Array) -> Episodes:
        count, times, size = len(genomes), recording.times, recording.frame_size
        env = self.env_for(count)
        padded = np.resize(genomes, (env.num_envs, genomes.shape[1]))
        layers = self.network.layers(torch.from_numpy(padded).to(env.device))
        obs, steps = env.reset(seed), list[PlayedSteps]()
        if self.fitness:
            self.fitness.begin_episodes()
        running = torch.arange(env.num_envs, device=env.device) < count
        returns, lengths = torch.zeros(2, env.num_envs, dtype=torch.float64, device=env.device)
        latest = {name: env.current_fields()[name].clone() for name in recording.fields}
        records = [dict(latest)] if times[0] == 0 else []
        frames = np.zeros((*frame_times.shape, size, size, 3), np.uint8)
        for step_count in range(1, times[-1] + 1):
            for row, column in np.argwhere(frame_times == step_count - 1):
                frames[row, column] = _resized(env.render(int(row)), size)
            inputs = self.network.inputs(obs)
            action = self.network.actions(layers, inputs, env.current_action_mask())
            step, reward = self._step(env, obs, self.to_env(action))
            returns += torch.where(running, reward, 0)
            if recording.keeps_steps:
                everyones = PlayedSteps(
                    genome=torch.arange(env.num_envs, device=env.device),
                    inputs=inputs.float(),
                    action=action.float(),
                    reward=reward.float(),
                    next_inputs=self.network.inputs(step.final_obs).float(),
                    terminated=step.terminated,
                )
                steps.append(PlayedSteps(*(each[running] for each in everyones)))
            lengths += running
            for name, old in latest.items():
                latest[name] = torch.where(running.view(-1, *[1] * (old.ndim - 1)), step.fields[name], old)
            if step_count == times[len(records)]:
                records.append(dict(latest))
            obs, running = step.obs, running & ~step.true.ended
            if not running.any():
                break
        env.check()
        records += [latest] * (len(times) - len(records))
        return Episodes(
            returns=returns[:count].cpu().numpy(),
            lengths=lengths[:count].long().cpu().numpy(),
            times=times,
            fields={
                name: torch.stack([each[name][:count] for each in records], 1).cpu().numpy()
                for name in latest
            },
            frames=frames if frames.size else None,
            steps=PlayedSteps.joined(steps) if steps else None,
        )

    def _step(self, env: Env, obs: Tree, action: Tensor) -> tuple[Step, Tensor]:
        """With what it adds to the fitness."""
        if self.fitness is None:
            step = env.step(action)
            return step, step.true.reward
        names = self.fitness.fields
        obs, before = tree_map(torch.clone, (obs, {name: env.current_fields()[name] for name in names}))
        step = env.step(action)
        transition = Transition(
            obs=obs,
            action=action,
            reward=step.true.reward.float(),
            next_obs=step.final_obs,
            terminated=step.terminated,
            truncated=step.truncated,
            fields=before,
            next_fields={name: step.fields[name] for name in names},
        )
        return step, self.fitness(transition)


def _resized(image: Array, size: int) -> Array:
    pixels = torch.from_numpy(np.ascontiguousarray(image)).permute(2, 0, 1)[None].float()
    return (
        torch.nn.functional.interpolate(pixels, size, mode="area")[0].round().byte().permute(1, 2, 0).numpy()
    )
