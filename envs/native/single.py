"""One instance of a native task as a plain Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch

from ...core.errors import ConfigError
from . import make_native
from .driver import NativeEnv


class SingleEnv(gym.Env[np.ndarray, np.ndarray]):
    """What `gymnasium.make` builds for the tasks that have no other reference."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012 (Gymnasium declares it so)

    def __init__(self, task: str, render_mode: str | None = None, **env_kwargs: Any) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ConfigError(f"{task} has only the render mode rgb_array, got {render_mode!r}.")
        batch = make_native(task, num_envs=1, seed=0, device=torch.device("cpu"), env_kwargs=env_kwargs)
        assert isinstance(batch, NativeEnv)
        self._batch, self._ended = batch, False
        self.render_mode, self.metadata = render_mode, self.metadata | {"render_fps": batch.render_fps}
        self.observation_space, self.action_space = batch.observation_space, batch.action_space
        self.max_steps = batch.max_episode_steps
        self.state_fields = batch.fields

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._ended = False
        return self._batch.reset(seed).numpy()[0].copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        space = self.action_space
        actions = np.array(action, space.dtype).reshape(1, *space.shape or ())
        step = self._last = self._batch.step(torch.from_numpy(actions))
        terminated, truncated = bool(step.terminated), bool(step.truncated)
        self._ended = terminated or truncated
        return step.final_obs.numpy()[0].copy(), step.reward.item(), terminated, truncated, {}

    def state_field_values(self) -> dict[str, np.ndarray]:
        values = self._last.fields if self._ended else self._batch.current_fields()
        return {name: values[name][0].numpy() for name in values}

    def render(self) -> Any:
        # The batch has already begun another episode where this one has ended.
        return self._batch.render(final=self._ended) if self.render_mode else None
