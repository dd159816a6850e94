"""Checking a judge before it is trained on, and showing its order as a sheet of pictures."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...core.errors import TrainingError
from ...core.files import atomic_write

logger = logging.getLogger("scoutrl")
FILE_NAME = "judge.png"
_PAPER = "#ddd"  # grey, so that a picture with a white ground has an edge
_SIDE, _CAPTION_HEIGHT, _COLUMNS = 160, 22, 8


def check_judge(pictures: Sequence[np.ndarray], values: Sequence[float], folder: Path | None) -> None:
    """Refuses a judge that tells no two pictures apart. Only a person can see that one is backwards."""
    order, shown = sorted(range(len(values)), key=lambda index: -values[index]), ""
    if folder:
        write_sheet(folder / FILE_NAME, [pictures[i] for i in order], [f"{values[i]:.3g}" for i in order])
        shown = f" See {folder / FILE_NAME}."
    if all(np.array_equal(each, pictures[0]) for each in pictures):
        raise TrainingError(
            f"All {len(pictures)} pictures of the task are the same, so no judge can tell them apart.{shown}"
        )
    if np.ptp(values) <= 1e-6 * np.abs(values).max():
        raise TrainingError(
            f"The judge ranks all {len(pictures)} pictures the same, so it can teach nothing.{shown} "
            "Try another goal, camera or model."
        )
    if folder:
        logger.warning(
            f"Check that the judge is not backwards: {folder / FILE_NAME} has its best pictures first."
        )


def write_sheet(
    file: Path, pictures: Sequence[np.ndarray], captions: Sequence[str], columns: int = _COLUMNS
) -> None:
    from PIL import Image, ImageDraw, ImageOps

    height = _SIDE + _CAPTION_HEIGHT
    sheet = Image.new(
        "RGB", (min(columns, len(pictures)) * _SIDE, math.ceil(len(pictures) / columns) * height), _PAPER
    )
    for index, (picture, text) in enumerate(zip(pictures, captions, strict=True)):
        left, top = index % columns * _SIDE, index // columns * height
        sheet.paste(
            ImageOps.pad(Image.fromarray(picture), (_SIDE - 4, _SIDE - 4), color=_PAPER), (left + 2, top + 2)
        )
        ImageDraw.Draw(sheet).text((left + 4, top + _SIDE), text, fill="black", font_size=14)
    with atomic_write(file) as output:
        sheet.save(output, "PNG")
