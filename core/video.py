"""Writing images as a video."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from .errors import ConfigError
from .files import atomic_write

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


def write_video(file: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """An .mp4 or .gif file, from uint8 images of shape (height, width, 3)."""
    import imageio_ffmpeg

    suffix, frames = file.suffix.lower(), iter(frames)
    if suffix not in _ENCODINGS:
        raise ConfigError(f"A video's name must end in .mp4 or .gif, got {file}.")
    with atomic_write(file) as output, tempfile.TemporaryDirectory() as folder:
        first, encoded = next(frames), Path(folder, f"video{suffix}")
        size = (first.shape[1], first.shape[0])
        encoder = imageio_ffmpeg.write_frames(
            encoded, size, fps=fps, ffmpeg_log_level="error", **_ENCODINGS[suffix]
        )
        with contextlib.closing(encoder):
            encoder.send(None)
            for frame in itertools.chain([first], frames):
                encoder.send(np.ascontiguousarray(frame))
        output.write(encoded.read_bytes())
