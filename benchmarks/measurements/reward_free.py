"""What is reached without the task's reward: by each bonus, and by random actions."""

from collections.abc import Callable

from ...algos import PPO
from ...core.rollout.recording import record_episodes
from ...envs import make
from ...rewards import E3B, ICM, RIDE, RND, BonusProduct, Count, NovelD, Reward, Visits
from ..json_files import Row

_TASK, _STEPS, _RESOLUTION = "MountainCar-v0", 102_400, 0.02
_EPISODE_STEPS, _EPISODES = 200, 100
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


def distinct_states(bonus: str) -> Row:
    """On MountainCar. `bonus` may also be `random`, for random actions."""
    return {"seeds": [0, 1, 2], "distinct states": [_states(bonus, seed) for seed in range(3)]}


def random_play(env: str, seed: int = 0) -> Row:
    """What random actions earn: the floor that a learner is measured from."""
    with make(env, _EPISODES, device="cpu") as batch:
        fields = ["success"] if "success" in batch.fields else []
        played = record_episodes(None, batch, seed, fields)
    row = {"seed": seed, "episodes": _EPISODES, "return": played.total(played.steps.reward).mean().item()}
    return row | {
        name: (played.total(played.steps.next_fields[name]) > 0).float().mean().item() for name in fields
    }
