"""The two ways to play one episode with each of many genomes: in one kernel, or step by step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ...core.actions import ActionScaler
from ...core.env import Env, Seed
from ...core.errors import ConfigError
from ...core.nn.features import Preprocessor
from ...envs.native.driver import NativeEnv
from ...envs.native.episodes import EpisodeKernel
from .descriptors import Episodes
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


class FusedRollout:
    def __init__(self, env: NativeEnv, network: Network) -> None:
        self.task = env.task
        self.kernel = EpisodeKernel(env.task, network.widths, env.device, network.shift_and_scale)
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
    """`env_for(count)` gives a batch of at least that many environments."""

    def __init__(self, env: Env, network: Network, env_for: Callable[[int], Env]) -> None:
        self.network, self.env_for, self.bytes_per_time = network, env_for, 0
        self.preprocessor = Preprocessor(network.spec.leaves, flat=True, normalize=False)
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
        layers = list(self.network.layers(torch.from_numpy(padded).to(env.device)))
        shift, scale = torch.from_numpy(self.network.shift_and_scale).to(env.device)
        obs = env.reset(seed)
        running = torch.arange(env.num_envs, device=env.device) < count
        returns, lengths = torch.zeros(2, env.num_envs, dtype=torch.float64, device=env.device)
        latest = {name: env.current_fields()[name].clone() for name in recording.fields}
        records = [dict(latest)] if times[0] == 0 else []
        frames = np.zeros((*frame_times.shape, size, size, 3), np.uint8)
        for step_count in range(1, times[-1] + 1):
            for row, column in np.argwhere(frame_times == step_count - 1):
                frames[row, column] = _resized(env.render(int(row)), size)
            inputs = self.preprocessor(obs).dense
            assert inputs is not None
            action = self.network.actions(layers, (inputs - shift) * scale, env.current_action_mask())
            step = env.step(self.to_env(action))
            returns += torch.where(running, step.true.reward, 0)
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
        )


def _resized(image: Array, size: int) -> Array:
    pixels = torch.from_numpy(np.ascontiguousarray(image)).permute(2, 0, 1)[None].float()
    return (
        torch.nn.functional.interpolate(pixels, size, mode="area")[0].round().byte().permute(1, 2, 0).numpy()
    )
