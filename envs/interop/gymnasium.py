"""A batch as a Gymnasium `VectorEnv`."""

import operator
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from ...core.env import ACTION_MASK, Env, Step
from ...core.errors import ConfigError, TrainingError
from ...core.tree import Tree, tree_map
from .arrays import require_batch, step_with, successes, to_array, to_arrays

_MODES = {"SameStep": AutoresetMode.SAME_STEP, "Disabled": AutoresetMode.DISABLED}


class GymnasiumVectorEnv(VectorEnv[Any, Any, np.ndarray]):
    """A batch always resets within the step. In the Disabled mode, the new start waits to be asked for."""

    render_mode = "rgb_array"

    def __init__(self, batch: Env, autoreset_mode: str | AutoresetMode) -> None:
        require_batch(batch, "to_gymnasium")
        mode = autoreset_mode.value if isinstance(autoreset_mode, AutoresetMode) else autoreset_mode
        if mode not in _MODES:
            raise ConfigError(
                f"autoreset_mode must be SameStep or Disabled, got {mode!r}. "
                "A batch steps all of its environments, so none can spend a step on its reset."
            )
        self.batch, self.num_envs = batch, batch.num_envs
        self.metadata = {
            "autoreset_mode": _MODES[mode],
            "render_modes": ["rgb_array"],
            "render_fps": batch.render_fps,
        }
        self.single_observation_space, self.single_action_space = batch.observation_space, batch.action_space
        self.observation_space = batch_space(batch.observation_space, batch.num_envs)
        self.action_space = batch_space(batch.action_space, batch.num_envs)
        self._same_step = mode == "SameStep"
        self._waiting = np.zeros(self.num_envs, bool)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        options = options or {}
        if options.keys() - {"reset_mask"}:
            raise ConfigError(f"{self.batch.name} takes no options but reset_mask. Use env_kwargs in make.")
        rows = options.get("reset_mask")
        if rows is not None and seed is None and self._waiting.any() and np.array_equal(rows, self._waiting):
            obs = self._next_obs
        elif rows is None or np.all(rows):
            super().reset(seed=seed)
            obs = self.batch.reset(seed)
        else:
            raise ConfigError("reset_mask must mark just the environments that have ended, without a seed.")
        self._waiting[:] = False
        return self._arrays(obs), self._mask_info(self.batch.current_action_mask())

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if self._waiting.any():
            raise TrainingError("Episodes have ended. First call reset(options={'reset_mask': ended}).")
        step = step_with(self.batch, actions)
        terminated, truncated = to_array(step.terminated), to_array(step.truncated)
        ended = terminated | truncated
        if self._same_step:
            obs, info = step.obs, self._mask_info(step.action_mask)
            if ended.any():
                info |= _marked({"final_obs": self._final_obs(step, ended)}, ended)
                info |= _marked({"final_info": self._successor_info(step, ended)}, ended)
        else:
            obs, info = step.final_obs, self._successor_info(step, np.ones_like(ended))
            self._waiting, self._next_obs = ended, step.obs
        return self._arrays(obs), to_array(step.reward).astype(np.float64), terminated, truncated, info

    def render(self) -> tuple[Any, ...]:
        return tuple(self.batch.render(index) for index in range(self.num_envs))

    def close_extras(self, **kwargs: Any) -> None:
        self.batch.close()

    def _arrays(self, obs: Tree) -> Any:
        return to_arrays(self.single_observation_space, obs)

    def _final_obs(self, step: Step, ended: np.ndarray) -> np.ndarray:
        rows, each = np.flatnonzero(ended), np.full(self.num_envs, None)
        arrays = to_arrays(self.single_observation_space, step.final_obs, rows)
        for index, row in enumerate(rows):
            each[row] = tree_map(operator.itemgetter(index), arrays)
        return each

    def _mask_info(self, masks: Tensor | None) -> dict[str, Any]:
        if masks is None:
            return {}
        return _marked({ACTION_MASK: to_array(masks).view(np.int8)}, np.ones(self.num_envs, bool))

    def _successor_info(self, step: Step, rows: np.ndarray) -> dict[str, Any]:
        info = {}
        if (solved := successes(step)) is not None:
            info["is_success"] = solved & rows
        if step.action_mask is not None:
            info[ACTION_MASK] = to_array(step.fields[ACTION_MASK]).astype(np.int8) * rows[:, None]
        return _marked(info, rows)


def _marked(info: dict[str, Any], rows: np.ndarray) -> dict[str, Any]:
    """`info` with Gymnasium's `_key` arrays, which say for which environments each key holds."""
    return info | {f"_{key}": rows.copy() for key in info}
