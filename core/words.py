"""Texts as fixed-size arrays. Words are hashed, so there is no vocabulary to build or to store."""

import functools
import re
import zlib

import numpy as np

VOCABULARY_SIZE = 4096


@functools.lru_cache(maxsize=4096)
def encode_words(text: str, length: int) -> np.ndarray:
    """A read-only array of one number above 0 for each of the first `length` words, then zeros."""
    words = re.findall(r"\w+", text.lower())[:length]
    numbers = np.zeros(length, np.int16)
    numbers[: len(words)] = [1 + zlib.crc32(word.encode()) % (VOCABULARY_SIZE - 1) for word in words]
    numbers.flags.writeable = False
    return numbers
