"""The whole grid and the noisy TV are the same tasks on the native backend and in the reference."""

import numpy as np
import pytest
import torch
from native_support import encode_level, grid_reference, native, start_from

from scoutrl.core.errors import ConfigError
from scoutrl.core.spaces import observation_leaves
from scoutrl.envs import make
from scoutrl.envs.native.grid.rules import DONE, LEFT

LEVEL = "MiniGrid-DoorKey-5x5-v0"


@pytest.mark.parametrize("env_id", [LEVEL, "MiniGrid-RedBlueDoors-6x6-v0"])
def test_the_full_view_is_that_of_minigrids_wrapper(env_id):
    plain = grid_reference(env_id)
    from minigrid.wrappers import FullyObsWrapper

    env, reference = native(env_id, full_view=True), FullyObsWrapper(plain)
    expected, _ = reference.reset(seed=1)
    obs = start_from(env, [encode_level(reference)])
    for action in np.random.default_rng(0).integers(6, size=200).tolist():
        assert np.array_equal(obs["image"][0].numpy(), expected["image"])
        expected, _, terminated, *_ = reference.step(action)
        obs = env.step(torch.tensor([action])).final_obs
        if terminated:
            break


@pytest.mark.parametrize("options", [{"full_view": True}, {"noisy_tv": True}])
def test_both_backends_have_the_same_spaces(options):
    ours, reference = make(LEVEL, env_kwargs=options), make(LEVEL, env_kwargs=options, backend="gymnasium")
    assert ours.backend == "native"
    assert observation_leaves(ours.observation_space) == observation_leaves(reference.observation_space)


@pytest.mark.parametrize("backend", ["native", "gymnasium"])
@pytest.mark.parametrize("mode", [True, "remote"])
def test_the_tv_starts_blank_and_shows_uniform_noise(backend, mode):
    env = make(LEVEL, 8, backend=backend, env_kwargs={"noisy_tv": mode})
    assert not env.reset()["tv"].any()
    pictures = torch.cat([env.step(torch.full((8,), DONE)).obs["tv"].clone() for _ in range(50)])
    assert len(pictures.unique(dim=0)) > 380
    assert all(20 < count < 80 for digit in pictures.T for count in digit.bincount(minlength=8))
    after_a_turn = env.step(torch.full((8,), LEFT)).obs["tv"]
    assert torch.equal(after_a_turn, pictures[-8:]) == (mode == "remote")


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("CartPole-v1", {"noisy_tv": True}, "noisy_tv is for MiniGrid"),
        ("CartPole-v1", {"full_view": True}, "full_view is for MiniGrid"),
        (LEVEL, {"noisy_tv": "loud"}, "true, false or remote"),
        (LEVEL, {"full_view": "yes"}, "true or false"),
    ],
)
def test_wrong_options_are_refused(env_id, options, message):
    with pytest.raises(ConfigError, match=message):
        make(env_id, env_kwargs=options)
