import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from toy_envs import image_space

from scoutrl.core.nn.encoders import ImageEncoder, TextEncoder, random_shift
from scoutrl.core.nn.features import Preprocessor
from scoutrl.core.policy.frames import FrameStack
from scoutrl.core.spaces import observation_leaves
from scoutrl.core.words import encode_words


def pixels(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("shape", "to_planes"),
    [
        ((9, 12, 3), lambda images: images.permute(0, 3, 1, 2)),
        ((3, 9, 12), lambda images: images),
        ((9, 12), lambda images: images[:, None]),
        ((2, 9, 12, 3), lambda images: torch.cat(images.permute(1, 0, 4, 2, 3).unbind(), 1)),
    ],
)
def test_every_layout_reaches_the_encoder_as_planes_of_bytes(shape, to_planes):
    preprocessor, images = Preprocessor(observation_leaves(image_space(*shape))), pixels(2, *shape)
    (planes,) = preprocessor.prepare(images).unencoded
    assert planes.dtype == torch.uint8 and torch.equal(planes, to_planes(images))
    assert preprocessor(images).dense.shape == (2, preprocessor.dense_size)


@pytest.mark.parametrize(
    "space",
    [spaces.Box(0, 1, (9, 9, 3)), image_space(128), image_space(7, 7, 3), spaces.Box(0, 9, (9, 9), int)],
)
def test_other_arrays_are_not_taken_for_images(space):
    assert observation_leaves(space)[0].kind == "vector"


@pytest.mark.parametrize("kind", ["small", "residual"])
@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 9, 50), (4, 84, 84)])
def test_an_image_encoder_fits_any_size_and_trains_all_its_weights(kind, shape):
    encoder = ImageEncoder(shape, kind)
    output = encoder(pixels(2, *shape))
    output.sum().backward()
    assert output.shape == (2, encoder.size) and output.abs().max() < 1
    assert all(parameter.grad.any() for parameter in encoder.parameters())


def test_encoding_in_parts_changes_nothing():
    space = spaces.Dict(camera=image_space(8, 8), speed=spaces.Box(-1, 1, (2,)))
    preprocessor = Preprocessor(observation_leaves(space))
    features = preprocessor.prepare({"camera": pixels(5, 8, 8), "speed": torch.ones(5, 2)})
    torch.testing.assert_close(preprocessor.encode(features, 2).dense, preprocessor.encode(features).dense)


def test_a_random_shift_is_a_crop_of_the_image_with_its_edges_repeated():
    image = pixels(2, 10, 20)
    padded = np.pad(image, ((0, 0), (1, 1), (2, 2)), "edge")
    crops = {padded[:, y : y + 10, x : x + 20].tobytes() for y, x in itertools.product(range(3), range(5))}
    shifted = random_shift(image.expand(200, -1, -1, -1), 0.1, torch.Generator().manual_seed(0))
    assert {each.numpy().tobytes() for each in shifted} == crops


def test_a_stack_is_oldest_first_and_forgets_at_a_start():
    space = spaces.Dict(views=spaces.Tuple((spaces.Discrete(2), image_space(8, 8))))
    frames = FrameStack(observation_leaves(space), 3)
    stacks = frames.blank(2, torch.device("cpu"))
    for brightness, starts in ((1, [True, True]), (2, [False, False]), (3, [False, True])):
        obs = {"views": (torch.ones(2), torch.full((2, 8, 8), brightness, dtype=torch.uint8))}
        stacked = frames.push(stacks, obs, torch.tensor(starts))
        stacks = frames.stacks(stacked)
    assert stacked["views"][1][..., 0, 0].tolist() == [[1, 2, 3], [0, 0, 3]]
    assert stacked["views"][0] is obs["views"][0]
    assert frames.space(space)["views"] == spaces.Tuple((spaces.Discrete(2), image_space(3, 8, 8)))


def test_words_ignore_case_and_punctuation_and_padding_adds_nothing():
    words = encode_words("Get the KEY!", 5)
    assert words.tolist() == [*encode_words("get the key now", 3), 0, 0]
    assert not TextEncoder(5)(torch.zeros(1, 5)).any()
