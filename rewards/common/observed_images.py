"""The images among observations, as pictures that a person or a model can look at."""

import numpy as np
from torch import Tensor

from ...core.datasets import Dataset
from ...core.errors import ConfigError
from ...core.spaces import Leaf, observation_leaves
from ...core.tree import Tree, tree_get


def observed_pictures(obs: Tree, dataset: Dataset) -> list[np.ndarray]:
    """The first image in each of a batch of the dataset's observations."""
    for leaf in observation_leaves(dataset.observation_space):
        if leaf.kind == "image":
            return list(as_pictures(tree_get(obs, leaf.path), leaf))
    raise ConfigError(f"The observations of {dataset.name} hold no images for a model to judge.")


def as_pictures(images: Tensor, leaf: Leaf) -> np.ndarray:
    """A batch, in colour. Of stacked frames it takes the last."""
    planes = (images.movedim(-1, -3) if leaf.channels_last else images).unsqueeze(1)
    planes = planes.flatten(1, -4)[:, -1] if planes.ndim > 4 else planes
    count = planes.shape[1]
    has_alpha = count == 4 and bool((planes[:, 3] == 255).all())
    channels = [0, 1, 2] if has_alpha else [-3, -2, -1] if count % 3 == 0 else [-1] * 3
    return planes[:, channels].movedim(1, -1).cpu().numpy()
