"""The suite for exploration bonuses: how many states each reaches without a reward, and what it costs."""

import functools
from collections.abc import Callable

from ..algos import PPO
from ..core.recording import record_episodes
from ..envs import make
from ..rewards import E3B, ICM, RIDE, RND, BonusProduct, Count, NovelD, Reward, Visits
from .bonus_speed import bonus_speeds
from .measurements import Measurements, Row

_TASK, _STEPS, _RESOLUTION = "MountainCar-v0", 102_400, 0.02
_EPISODE_STEPS = 200
_BONUSES: dict[str, Callable[[], Reward]] = {
    "count": Count,
    "rnd": RND,
    "icm": ICM,
    "ride": RIDE,
    "noveld": NovelD,
    "e3b": E3B,
    "e3b_rnd": BonusProduct,
}


def _states(bonus: str, seed: int) -> int:
    visits, reward = Visits(resolution=_RESOLUTION), _BONUSES[bonus]() if bonus != "random" else None
    with PPO(_TASK, reward=reward, task_weight=0, visits=visits, seed=seed, device="cpu") as agent:
        if reward:
            agent.learn(_STEPS, progress=False)
        else:
            with make(_TASK, _STEPS // _EPISODE_STEPS, device="cpu") as env:
                visits.update(record_episodes(None, env, seed, (), keep_obs=True).steps)
    return int(visits.table.size)


def _reward_free(bonus: str) -> Row:
    return {"distinct states": [_states(bonus, seed) for seed in range(3)]}


MEASUREMENTS: Measurements = {
    **{f"states {name}": functools.partial(_reward_free, name) for name in ("random", *_BONUSES)},
    "speed": bonus_speeds,
}
