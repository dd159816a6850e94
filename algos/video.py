"""Recording a policy."""

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..core.env import Env
from ..core.errors import ConfigError
from ..core.files import PathLike, atomic_write
from ..core.policy import Policy
from ..core.seeding import branch
from ..core.settings import Count, checked
from ..envs import make_reference
from .evaluation import evaluation_seed, play

_HIGHEST_FPS = 30  # faster simulations skip frames, so that the video still plays in real time
_ENCODINGS = {
    ".mp4": {"codec": "libx264", "pix_fmt_out": "yuv420p", "macro_block_size": 2},
    ".gif": {
        "codec": "gif",
        "pix_fmt_out": "pal8",
        "macro_block_size": 1,
        "quality": None,
        "output_params": ["-vf", "split[a][b];[a]palettegen[p];[b][p]paletteuse"],
    },
}


def record_video(
    policy: Policy,
    env: str | Callable[..., Any],
    path: PathLike,
    episodes: int = 3,
    *,
    seed: int = 0,
    deterministic: bool | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    max_steps: int | None = None,
) -> None:
    """Write episodes in the reference environment to an .mp4 or .gif file. No display is needed."""
    import imageio_ffmpeg

    file, episodes = Path(path).expanduser(), checked("video_episodes", episodes, Count)
    suffix = file.suffix.lower()
    if suffix not in _ENCODINGS:
        raise ConfigError(f"A video's name must end in .mp4 or .gif, got {file}.")
    with (
        make_reference(env, env_kwargs=env_kwargs, render=True) as one,
        atomic_write(file) as output,
        tempfile.TemporaryDirectory() as folder,
    ):
        stride = max(1, round(one.render_fps / _HIGHEST_FPS))
        frames = _frames(policy, one, episodes, stride, seed, deterministic, max_steps)
        first = next(frames)
        encoded = Path(folder, f"video{suffix}")
        size, fps = (first.shape[1], first.shape[0]), one.render_fps / stride
        encoder = imageio_ffmpeg.write_frames(
            encoded, size, fps=fps, ffmpeg_log_level="error", **_ENCODINGS[suffix]
        )
        with contextlib.closing(encoder):
            encoder.send(None)
            for frame in itertools.chain([first], frames):
                encoder.send(np.ascontiguousarray(frame))
        output.write(encoded.read_bytes())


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
        for count, (step, _) in enumerate(play(policy, env, episode_seed, deterministic, limit), start=1):
            # After the last step the environment already shows its next episode.
            if count % stride == 0 and not (step.terminated | step.truncated).item():
                yield env.render()
