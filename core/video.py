"""Videos, to and from images."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from .errors import ConfigError, StorageError
from .files import atomic_write

READABLE = (".mp4", ".gif", ".mov", ".avi", ".mkv", ".webm")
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


def read_video(file: Path) -> Iterator[np.ndarray]:
    """The frames, as uint8 images of shape (height, width, 3)."""
    import imageio_ffmpeg

    if file.suffix.lower() not in READABLE or not file.is_file():
        raise ConfigError(f"{file} is no video file ({', '.join(READABLE)}).")
    try:
        with contextlib.closing(imageio_ffmpeg.read_frames(str(file.resolve()))) as decoder:
            width, height = next(decoder)["size"]
            for frame in decoder:
                yield np.frombuffer(frame, np.uint8).reshape(height, width, 3).copy()
    except (OSError, RuntimeError) as error:
        raise StorageError(f"{file} cannot be read as a video. It may be damaged.") from error
