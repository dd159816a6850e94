"""`make` on a Gymnasium VectorEnv that is already built."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gym_toys import Counter, Masked, Talker
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers

from scoutrl.core.env import ACTION_MASK
from scoutrl.core.errors import ConfigError, TrainingError
from scoutrl.core.spaces import observation_leaves
from scoutrl.core.words import encode_words
from scoutrl.envs import make, to_gymnasium

MODES = ["NextStep", "SameStep", "Disabled"]
MASKS = [[1, 0, 0], [0, 1, 1], [0, 1, 0], [0, 0, 1]]


class Copying(Counter):
    def step(self, action):
        observation, *outcome, info = super().step(action)
        return observation.copy(), *outcome, dict(info)


def counters(kind, mode, counter=Counter, **options):
    creators = [functools.partial(counter, 2), functools.partial(counter, 3, "truncated")]
    return kind(creators, autoreset_mode=mode, **options)


def step(env):
    return env.step(torch.zeros(env.num_envs))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_no_transition_spans_a_reset(kind, mode):
    vector = counters(kind, mode, Copying if (kind, mode) == (AsyncVectorEnv, "SameStep") else Counter)
    with make(vector) as env:
        assert (env.num_envs, env.source) == (2, None)
        assert set(env.fields) == {"obs", "count", "pair", "success"}
        assert env.reset().tolist() == [[0], [0]]
        for time in range(1, 14):
            result = step(env)
            counts, following = [(time - 1) % 2 + 1, (time - 1) % 3 + 1], [time % 2, time % 3]
            assert result.final_obs[:, 0].tolist() == result.fields["count"].tolist() == counts
            assert result.obs[:, 0].tolist() == env.current_fields()["count"].tolist() == following
            assert result.fields["pair"].tolist() == [[count, -count] for count in counts]
            assert result.reward.tolist() == [1, 1]
            assert result.terminated.tolist() == [time % 2 == 0, False]
            assert result.truncated.tolist() == [False, time % 3 == 0]
            assert result.fields["success"].tolist() == [time % 2 == 0, time % 3 == 0]
            assert not env.current_fields()["success"].any()
    assert vector.closed


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("source", ["info", "observation", "method"])
def test_masks_belong_to_their_states(source, mode):
    creators = [functools.partial(Masked, MASKS[: length + 1], source) for length in (2, 3)]
    env = make(SyncVectorEnv(creators, autoreset_mode=mode))
    env.reset()
    for time in range(1, 8):
        result = step(env)
        for row, length in enumerate((2, 3)):
            is_unknown = (source, mode, time % length) == ("method", "SameStep", 0)
            successor = [1, 1, 1] if is_unknown else MASKS[(time - 1) % length + 1]
            assert result.fields[ACTION_MASK][row].tolist() == successor
            assert result.action_mask[row].tolist() == MASKS[time % length]


@pytest.mark.parametrize("mode", MODES)
def test_nested_observations_with_text(mode):
    env = make(SyncVectorEnv([Talker, lambda: Talker("abcd")], autoreset_mode=mode))
    env.reset(), step(env)
    result = step(env)
    assert (result.final_obs["count"].tolist(), result.obs["count"].tolist()) == ([[2], [2]], [[0], [2]])
    assert np.array_equal(result.final_obs["heard"][0], [encode_words(text, 5) for text in ("now stop", "c")])
    assert np.array_equal(result.obs["heard"][0], [encode_words(text, 5) for text in ("go left", "c")])


@pytest.mark.parametrize("env_id", ["Taxi-v4", "MiniGrid-Fetch-5x5-N2-v0"])
def test_a_vector_env_equals_a_batch_of_the_same_id_and_seed(env_id):
    plain = make(env_id, 3, seed=4, env_kwargs={"max_episode_steps": 5})
    env = make(gym.make_vec(env_id, 3, max_episode_steps=5), seed=4)
    assert (env.name, env.max_episode_steps) == (env_id, 5)
    assert observation_leaves(env.observation_space) == observation_leaves(plain.observation_space)
    torch.testing.assert_close(env.reset(), plain.reset())
    for _ in range(12):
        ours, expected = step(env), step(plain)
        for name in ("obs", "final_obs", "reward", "truncated", "action_mask"):
            torch.testing.assert_close(getattr(ours, name), getattr(expected, name))


def test_gymnasiums_vectorised_cart_pole_follows_the_plain_ones_physics():
    vector = wrappers.RecordEpisodeStatistics(gym.make_vec("CartPole-v1", 4, max_episode_steps=18))
    assert isinstance(vector.unwrapped, CartPoleVectorEnv)
    env, plain = make(vector), gym.make("CartPole-v1").unwrapped
    obs, ages, lengths = env.reset().clone(), np.zeros(4, int), []
    for actions in torch.randint(2, (60, 4), generator=torch.Generator().manual_seed(0)):
        result = env.step(actions)
        ages += 1
        for row in range(4):
            plain.reset()
            plain.state = obs[row].double().numpy()
            expected, reward, terminated, *_ = plain.step(int(actions[row]))
            assert np.allclose(result.final_obs[row], expected, atol=1e-5) and result.reward[row] == reward
            assert result.terminated[row] == terminated
            assert result.truncated[row] == (ages[row] == 18 and not terminated)
            if terminated or ages[row] == 18:
                assert result.obs[row].abs().max() <= 0.05
                lengths.append(ages[row])
                ages[row] = 0
        obs = result.obs.clone()
    assert len(set(lengths)) > 1 and list(vector.length_queue)[-len(lengths) :] == lengths


@pytest.mark.parametrize("mode", ["SameStep", "Disabled"])
def test_our_own_vector_env_comes_back_unchanged(mode):
    env, plain = make(to_gymnasium(make(Counter, 2), autoreset_mode=mode)), make(Counter, 2)
    env.reset(), plain.reset()
    for actions in torch.tensor([[0, 1], [0, 0], [0, 0], [1, 0], [0, 0]]):
        ours, expected = env.step(actions), plain.step(actions)
        assert torch.equal(ours.obs, expected.obs) and torch.equal(ours.final_obs, expected.final_obs)


class IgnoresTheMask(CartPoleVectorEnv):
    pass


class Unspecific(CartPoleVectorEnv):
    metadata = {}  # noqa: RUF012


class LosesTheEnding(CartPoleVectorEnv):
    metadata = {"autoreset_mode": "SameStep"}  # noqa: RUF012


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: IgnoresTheMask(3), r"ignores options\['reset_mask'\]"),
        (lambda: Unspecific(3), "does not say when it resets"),
        (lambda: LosesTheEnding(3), r"without info\['final_obs'\]"),
        (lambda: counters(AsyncVectorEnv, "NextStep", shared_memory=False), "shared_memory=False"),
        (lambda: counters(AsyncVectorEnv, "SameStep"), "overwrite the observation"),
        (lambda: wrappers.DictInfoToList(counters(SyncVectorEnv, "NextStep")), "Remove DictInfoToList"),
    ],
)
def test_what_cannot_be_made_correct_is_refused(build, message):
    with pytest.raises(ConfigError, match=message):
        make(build())


@pytest.mark.parametrize("arguments", [{"num_envs": 3}, {"workers": 1}, {"env_kwargs": {"length": 2}}])
def test_settings_for_building_are_refused(arguments):
    with pytest.raises(ConfigError, match="already built, with 2 environments"):
        make(counters(SyncVectorEnv, "NextStep"), **arguments)


def test_a_fault_closes_the_batch_and_names_its_place():
    vector = counters(SyncVectorEnv, "NextStep")
    env = make(vector)
    env.reset()
    vector.envs[1].length = None
    with pytest.raises(TrainingError, match=r"failed in step: TypeError.*gym_toys.py"):
        step(env)
    assert vector.closed
