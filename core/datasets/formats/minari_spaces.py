"""Our spaces in Minari's metadata, which has plain boxes for grids of codes and for words."""

import importlib
import json
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from ...errors import missing_extra
from ...spaces import GridCodes, Words, words_kept


def require_minari(purpose: str) -> Any:
    try:
        return importlib.import_module("minari")
    except ImportError as error:
        raise missing_extra(purpose, "minari") from error


def space_to_json(space: gym.Space[Any]) -> str:
    return json.dumps(_described(space), default=int)


def space_from_json(text: str) -> gym.Space[Any]:
    """The space with `Words` for each `Text`, as the backends give it."""
    return _rebuilt(json.loads(text))


def _described(space: gym.Space[Any]) -> dict[str, Any]:
    from minari.serialization import serialize_space

    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "subspaces": {key: _described(part) for key, part in space.spaces.items()}}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "subspaces": [_described(part) for part in space.spaces]}
    description = dict(serialize_space(space, to_string=False))
    # Minari ignores keys that it does not know.
    if isinstance(space, GridCodes):
        description["code_sizes"] = space.sizes
    if isinstance(space, Words):
        description["words"] = True
    return description


def _rebuilt(description: Mapping[str, Any]) -> gym.Space[Any]:
    from minari.serialization import deserialize_space

    if description["type"] == "Dict":
        return spaces.Dict([(key, _rebuilt(part)) for key, part in description["subspaces"].items()])
    if description["type"] == "Tuple":
        return spaces.Tuple(map(_rebuilt, description["subspaces"]))
    if description["type"] == "Text":
        return Words(words_kept(description["max_length"]))
    if "code_sizes" in description:
        return GridCodes.shaped(
            tuple(description["shape"]), tuple(description["code_sizes"]), description["dtype"]
        )
    if "words" in description:
        return Words(description["shape"][0])
    return deserialize_space(description)
