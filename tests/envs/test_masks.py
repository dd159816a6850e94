import gymnasium as gym
import numpy as np
import pytest
import torch
from gym_toys import Masked
from gymnasium import spaces

from scoutrl.core.env import ACTION_MASK
from scoutrl.core.errors import ConfigError, TrainingError
from scoutrl.envs import make

MASKS = [[1, 0, 0], [0, 1, 1], [0, 0, 0]]
PAIR = spaces.MultiDiscrete([2, 3])


def step(env):
    return env.step(torch.zeros(env.num_envs, *env.action_space.shape))


@pytest.mark.parametrize(
    ("source", "workers"), [("info", 0), ("observation", 0), ("method", 0), ("method", 1)]
)
def test_masks_belong_to_their_states(source, workers):
    with make(lambda: gym.wrappers.TimeLimit(Masked(MASKS, source), 9), 2, workers=workers) as env:
        obs = env.reset()
        assert env.fields[ACTION_MASK].shape == (3,)
        assert env.current_action_mask().tolist() == [MASKS[0]] * 2
        assert (source == "observation") == (isinstance(obs, dict) and "action_mask" in obs)
        for successor, following in ((1, 1), (2, 0), (1, 1)):
            result = step(env)
            assert result.action_mask.dtype == torch.bool
            assert result.fields[ACTION_MASK].tolist() == [MASKS[successor]] * 2
            assert result.action_mask.tolist() == [MASKS[following]] * 2
            assert env.current_fields()[ACTION_MASK].tolist() == [MASKS[following]] * 2


@pytest.mark.parametrize(
    ("space", "mask", "flat"),
    [
        (PAIR, np.array([0, 1, 1, 0, 1], bool), [0, 1, 1, 0, 1]),
        (PAIR, (np.int8([0, 1]), np.int8([1, 0, 1])), [0, 1, 1, 0, 1]),
        (spaces.MultiDiscrete([[1, 2], [2, 1]]), (([1], [0, 1]), ([1, 0], [1])), [1, 0, 1, 1, 0, 1]),
        (spaces.MultiBinary(2), np.array([[1, 0], [1, 1]]), [1, 0, 1, 1]),
        (spaces.Discrete(3, start=-1), (False, True, True), [0, 1, 1]),
    ],
)
def test_every_form_becomes_flat_and_the_last_state_needs_none(space, mask, flat):
    env = make(lambda: Masked([mask, None], action_space=space))
    env.reset()
    result = step(env)
    assert result.action_mask.tolist() == [flat] and result.fields[ACTION_MASK].all()


@pytest.mark.parametrize("source", ["info", "observation", "method"])
def test_continuous_actions_have_no_masks(source):
    env = make(lambda: Masked(MASKS, source, spaces.Box(-1, 1, (3,))))
    env.reset()
    assert ACTION_MASK not in env.fields and step(env).action_mask is None


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (None, "is missing"),
        ([1, 1, 1], r"has 3 entries.* need 2 \+ 3"),
        (([1, 1, 1], [1, 1]), r"has 3 \+ 2 entries"),
        ([1, 1, 0, 0, 0], "no legal action for part 1"),
        ([0, -np.inf, 0, 0, 0], "1 for legal and 0 for illegal"),
        ("all", "must be an array"),
    ],
)
def test_a_bad_mask_stops_the_run(bad, message):
    env = make(lambda: Masked([[1] * 5, bad, None], action_space=PAIR))
    env.reset()
    with pytest.raises(TrainingError, match=rf"environment 0.*info\['action_mask'\].*{message}"):
        step(env)


@pytest.mark.parametrize(
    ("first", "message"), [([1, 1], "has 2 entries"), (None, "in the info of reset too")]
)
def test_a_bad_first_mask_is_refused(first, message):
    with pytest.raises(ConfigError, match=message):
        make(lambda: Masked([first, *MASKS]))


def test_taxis_masks_are_those_of_its_states():
    env, rules = make("Taxi-v4", 4, env_kwargs={"max_episode_steps": 7}), gym.make("Taxi-v4").unwrapped
    env.reset()
    mask = env.current_action_mask()
    for _ in range(20):
        result = env.step(torch.multinomial(mask.float(), 1)[:, 0])
        mask = result.action_mask
        assert result.reward.min() > -10  # the price of an illegal pick-up or drop-off
        for states, masks in ((result.obs, mask), (result.final_obs, result.fields[ACTION_MASK])):
            assert masks.tolist() == [rules.action_mask(state).tolist() for state in states.tolist()]
