import gymnasium as gym
import numpy as np
import pytest
import torch
from gym_toys import Talker
from minigrid import wrappers
from minigrid.envs import EmptyEnv, FetchEnv

from scoutrl.core.errors import TrainingError
from scoutrl.core.spaces import Words, observation_leaves
from scoutrl.core.words import encode_words
from scoutrl.envs import list_environments, make, registry
from scoutrl.envs.batches import small_seeds
from scoutrl.envs.missions import mission_length

needs_envpool = pytest.mark.skipif(not registry.installed("envpool"), reason="needs the envpool extra")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_text_becomes_words_in_its_place(workers):
    with make(Talker, workers=workers) as env:
        space = env.observation_space["heard"][0]
        assert isinstance(space, Words) and space.shape == (5,)
        assert np.array_equal(env.reset()["heard"][0][0], encode_words("go left", 5))
        assert not env.step(torch.zeros(1)).obs["heard"][0].any()
        step = env.step(torch.zeros(1))
        assert np.array_equal(step.final_obs["heard"][0][0], encode_words("now stop", 5))
        assert np.array_equal(step.obs["heard"][0][0], encode_words("go left", 5))


def test_a_text_must_be_a_string():
    with pytest.raises(TrainingError, match=r"observation\['heard'\]\[0\] must be a string, got 7"):
        make(lambda: Talker([7, "a"])).reset()


@pytest.mark.parametrize(
    "env_id", ["MiniGrid-Fetch-5x5-N2-v0", "MiniGrid-PutNear-6x6-N2-v0", "BabyAI-PickupLoc-v0"]
)
def test_missions_arrive_whole_and_quietly(env_id, caplog, capsys):
    missions = make(env_id, 8).reset()["mission"]
    assert capsys.readouterr().out == "" and "mission" not in caplog.text
    reference = gym.make(env_id)
    for words, seed in zip(missions, small_seeds(0, 8), strict=True):
        text = reference.reset(seed=seed)[0]["mission"]
        assert np.array_equal(np.trim_zeros(words.numpy()), np.trim_zeros(encode_words(text, 99)))


class OwnFetch(FetchEnv):
    pass


class OwnEmpty(EmptyEnv):
    pass


class Undeclared(EmptyEnv):
    def _gen_grid(self, width, height):
        super()._gen_grid(width, height)
        self.mission = self._rand_elem(["hurry", "take your time"])


@pytest.mark.parametrize(
    ("source", "kept"),
    [
        ("BabyAI-GoToRedBall-v0", False),
        ("MiniGrid-KeyCorridorS3R1-v0", False),
        (OwnEmpty, False),
        (OwnFetch, True),
        (Undeclared, True),
        (lambda: wrappers.FullyObsWrapper(FetchEnv()), True),
    ],
)
def test_a_mission_is_kept_only_if_it_tells_something(source, kept):
    assert ("mission" in make(source, backend="gymnasium").reset()) == kept


def test_locked_room_has_the_same_spaces_in_the_native_backend():
    spaces = [
        make("MiniGrid-LockedRoom-v0", backend=name).observation_space for name in ("native", "gymnasium")
    ]
    assert observation_leaves(spaces[0]) == observation_leaves(spaces[1])
    assert isinstance(spaces[0]["mission"], Words)


def test_an_id_and_its_class_agree_on_the_length():
    for env_id in list_environments()["gymnasium"]:
        if env_id.startswith(registry.MINIGRID_PREFIXES):
            suite, _, task = env_id.partition("-")
            names = (task, gym.spec(env_id).entry_point.partition(":")[2])
            assert len({mission_length(name, babyai=suite == "BabyAI") for name in names}) == 1, env_id


@needs_envpool
@pytest.mark.parametrize(
    "env_id", ["MiniGrid-Fetch-5x5-N2-v0", "MiniGrid-GoToDoor-5x5-v0", "BabyAI-GoToObjS4-v0"]
)
def test_envpool_has_gymnasiums_spaces_and_missions(env_id):
    pool, plain = make(env_id, 1000, backend="envpool"), make(env_id, backend="gymnasium")
    assert observation_leaves(pool.observation_space) == observation_leaves(plain.observation_space)
    missions = set(map(tuple, pool.reset()["mission"].tolist()))
    assert {tuple(plain.reset()["mission"][0].tolist()) for _ in range(30)} <= missions


@needs_envpool
def test_envpools_mission_changes_with_the_episode_and_says_what_pays():
    env = make("MiniGrid-Fetch-5x5-N2-v0", 64, backend="envpool")
    colors = encode_words("red green blue purple yellow grey", 6)
    kinds = dict(zip((5, 6), encode_words("key ball", 2), strict=True))
    before, wins = env.reset()["mission"].clone(), 0
    for actions in torch.randint(4, (60, 64), generator=torch.Generator().manual_seed(0)):
        step = env.step(actions)
        assert torch.equal(step.final_obs["mission"], before)
        for row in step.terminated.nonzero()[:, 0]:
            kind, color, _ = step.final_obs["image"][row, 3, 6].tolist()  # what the agent carries
            assert ({kinds[kind], colors[color]} <= set(before[row].tolist())) == (step.reward[row] > 0)
            wins += int(step.reward[row] > 0)
        before = step.obs["mission"].clone()
    assert wins > 20
