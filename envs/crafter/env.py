"""Crafter behind Gymnasium's interface."""

from typing import Any, Literal, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from ...core.errors import missing_extra
from ...core.settings import checked
from ...core.spaces import GridCodes

try:
    from crafter import constants
except ImportError as error:
    raise missing_extra("Crafter-v0", "crafter") from error

from .fields import DIRECTIONS, FIELDS, field_values
from .game import Game
from .views import BLOCKS, COLUMNS, ROWS, SPRITES, Painter, local_view

Observation: TypeAlias = Literal["image", "symbolic"]

_IMAGE_SIZE, _VIDEO_SIZE = 64, 432


class CrafterEnv(gym.Env[Any, Any]):
    """Gather, craft and survive. The time limit is the registration's.

    ## Episode end
    The player dies when its health reaches 0.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    state_fields = FIELDS
    action_names = tuple(constants.actions)

    def __init__(self, observation: Observation = "image", render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self._symbolic = checked("env_kwargs.observation", observation, Observation) == "symbolic"
        self._camera, self._video_camera = Painter(_IMAGE_SIZE), Painter(_VIDEO_SIZE)
        self.action_space = spaces.Discrete(len(self.action_names))
        if self._symbolic:
            self.observation_space = spaces.Dict(
                view=GridCodes(ROWS, COLUMNS, (len(BLOCKS), len(SPRITES))),
                inventory=spaces.Box(0, 9, (len(constants.items),)),
                player_direction=spaces.Discrete(len(DIRECTIONS)),
                daylight=spaces.Box(0, 1, ()),
            )
        else:
            self.observation_space = spaces.Box(0, 255, (_IMAGE_SIZE, _IMAGE_SIZE, 3), np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        world_seed, noise_seed = self.np_random.integers(2**31 - 1, size=2).tolist()
        self.game = Game(world_seed)
        self._camera.random.seed(noise_seed)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(self.action_names):
            raise ValueError(f"Crafter's actions are 0 to {len(self.action_names) - 1}, got {action}.")
        reward = self.game.step(action)
        return self._observe(), reward, self.game.player.health <= 0, False, {}

    def render(self) -> Any:
        return self._video_camera(self.game) if self.render_mode == "rgb_array" else None

    def state_field_values(self) -> dict[str, Any]:
        return field_values(self.game)

    def _observe(self) -> Any:
        if not self._symbolic:
            return self._camera(self.game)
        player = self.game.player
        return {
            "view": local_view(self.game),
            "inventory": np.fromiter(player.inventory.values(), np.float32),
            "player_direction": DIRECTIONS[player.facing],
            "daylight": np.array(self.game.world.daylight, np.float32),
        }
