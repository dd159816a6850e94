"""The observations other than MiniGrid's usual one. Each has a view of any size, or the whole grid."""

from numba.extending import register_jitable

from ..task import Array
from .rules import draw_image
from .state import DIRECTION, TV_PICTURE, GridLayout


@register_jitable
def observe_any_view(state: Array, layout: GridLayout, obs: tuple[Array, ...]) -> None:
    direction, image = obs
    direction[0] = state[DIRECTION]
    draw_image(state, layout, image, layout.view_size)


@register_jitable
def observe_image(state: Array, layout: GridLayout, obs: tuple[Array, ...]) -> None:
    draw_image(state, layout, obs[0], layout.view_size)


@register_jitable
def observe_with_tv(state: Array, layout: GridLayout, obs: tuple[Array, ...]) -> None:
    direction, image, tv = obs
    observe_any_view(state, layout, (direction, image))
    for digit in range(len(tv)):
        tv[digit] = state[TV_PICTURE] >> 3 * digit & 7


@register_jitable
def observe_with_mission(state: Array, layout: GridLayout, obs: tuple[Array, ...]) -> None:
    """The words of the mission are the last numbers of the state."""
    direction, image, mission = obs
    observe_any_view(state, layout, (direction, image))
    for index in range(len(mission)):
        mission[index] = state[len(state) - len(mission) + index]
