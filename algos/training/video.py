"""Recording a policy."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...core.env import Env
from ...core.files import PathLike
from ...core.policy import Policy
from ...core.seeding import GlobalGenerators, branch
from ...core.settings import PositiveInt, checked
from ...core.video import write_video
from ...envs.borrowing import batch_for_playing
from ...envs.sources import Source
from .evaluation import backend_to_play, evaluation_seed, play

_HIGHEST_FPS = 30  # faster simulations skip frames, so that the video still plays in real time


def record_video(
    policy: Policy,
    env: "Env | Source",
    path: PathLike,
    episodes: int = 3,
    *,
    seed: int = 0,
    deterministic: bool | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Any = None,
    max_steps: int | None = None,
) -> None:
    """Write episodes in the reference environment to an .mp4 or .gif file. No display is needed."""
    episodes = checked("video_episodes", episodes, PositiveInt)
    with (
        GlobalGenerators(branch(evaluation_seed(seed), "global")).active(),
        batch_for_playing(
            env, env_kwargs=env_kwargs, wrappers=wrappers, backend=backend_to_play(policy, None), render=True
        ) as one,
    ):
        stride = max(1, round(one.render_fps / _HIGHEST_FPS))
        frames = _frames(policy, one, episodes, stride, seed, deterministic, max_steps)
        write_video(Path(path).expanduser(), frames, one.render_fps / stride)


def _frames(
    policy: Policy,
    env: Env,
    episodes: int,
    stride: int,
    seed: int,
    deterministic: bool | None,
    limit: int | None,
) -> Iterator[np.ndarray]:
    for episode in range(episodes):
        episode_seed = branch(evaluation_seed(seed), str(episode))
        env.reset(episode_seed)
        yield env.render()
        for count, (step, running) in enumerate(play(policy, env, episode_seed, deterministic, limit), 1):
            # After the last step the environment already shows its next episode.
            if count % stride == 0 and running[0] and not step.true.ended[0]:
                yield env.render()
