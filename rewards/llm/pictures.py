"""The pictures in messages: as a server takes them, and as a transcript keeps them."""

import base64
import hashlib
import io
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.errors import ConfigError
from .model import Message

_SHORTEST_SIDE = 224  # pixels; hosted models read smaller pictures badly
_PIXELS_PER_TOKEN = 28


def checked_picture(picture: Any) -> np.ndarray:
    picture = np.asarray(picture)
    if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] != 3 or not picture.size:
        raise ConfigError(
            f"A picture must be uint8 of shape (height, width, 3), got {picture.dtype} {picture.shape}."
        )
    return np.ascontiguousarray(picture)


def enlarged(picture: np.ndarray) -> np.ndarray:
    factor = math.ceil(_SHORTEST_SIDE / min(picture.shape[:2]))
    return checked_picture(picture).repeat(factor, 0).repeat(factor, 1)


def as_png(picture: np.ndarray) -> bytes:
    from PIL import Image

    Image.fromarray(checked_picture(picture)).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def as_base64(picture: np.ndarray) -> str:
    return base64.b64encode(as_png(enlarged(picture))).decode()


def name_of(picture: np.ndarray) -> str:
    picture = checked_picture(picture)
    return hashlib.sha256(repr(picture.shape).encode() + picture.tobytes()).hexdigest()[:24]


def with_names(messages: Sequence[Message]) -> list[Message]:
    """Copies, in which each picture is replaced by its name."""
    copies = [Message(role=message["role"], content=message["content"]) for message in messages]
    for copy, message in zip(copies, messages, strict=True):
        if len(pictures := message.get("images", ())):
            copy["images"] = [each if isinstance(each, str) else name_of(each) for each in pictures]
    return copies


def with_parts(message: Message, image_part: Callable[[np.ndarray], dict[str, Any]]) -> dict[str, Any]:
    """As chat interfaces take it. Pictures come before the text, numbered from 1 if there are several."""
    pictures, parts = message.get("images", ()), []
    for number, picture in enumerate(pictures, 1):
        parts += [{"type": "text", "text": f"Picture {number}:"}] * (len(pictures) > 1) + [
            image_part(picture)
        ]
    content = [*parts, {"type": "text", "text": message["content"]}] if parts else message["content"]
    return {"role": message["role"], "content": content}


def picture_tokens(messages: Sequence[Message]) -> int:
    """An estimate, for a server that gives no count."""
    sizes = (enlarged(each).shape[:2] for message in messages for each in message.get("images", ()))
    return sum(math.prod(math.ceil(side / _PIXELS_PER_TOKEN) for side in size) for size in sizes)
