import functools
import json

import filelock
import gymnasium as gym
import numpy as np
import pytest
import torch
from gym_toys import Counter
from gymnasium import spaces
from toy_envs import Constant, Forbidden, GoesBad, Match

from scoutrl.algos import PPO
from scoutrl.algos.collect import collect
from scoutrl.core import ConfigError, StorageError
from scoutrl.core.datasets import load_dataset, minari_writer
from scoutrl.core.policy import Policy
from scoutrl.core.policy.spec import PolicySpec
from scoutrl.core.spaces import observation_leaves
from scoutrl.envs import make

minari = pytest.importorskip("minari")


class Uneven(Constant):
    """Half of its episodes take 1 step, and the others 20."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = self.np_random.choice([1, 20])
        return result


class Dial(Constant):
    action_space = spaces.Box(10, 30, (1,), np.float32)


def untrained(source, **settings):
    with make(source) as env:
        return Policy(PolicySpec.for_env(env, PPO.Config(), custom_encoder=False, **settings))


def everything(dataset, fields=()):
    return dataset.read(torch.arange(len(dataset)), fields)


def recipe(folder):
    return json.loads((folder / "data" / "metadata.json").read_text())["scoutrl"]


def test_minari_loads_what_was_collected(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    options = {"env_kwargs": {"max_episode_steps": 15}, "reference_returns": (0, 15)}
    collected = collect(
        "random", "CartPole-v1", tmp_path / "lab" / "pole-v3", steps=200, num_envs=4, **options
    )
    ours, theirs = load_dataset("lab/pole-v3"), minari.load_dataset("lab/pole-v3")
    assert 200 <= len(ours) == theirs.total_steps < 215 and ours.fingerprint == collected.fingerprint
    assert (ours.env_id, ours.reference_returns) == ("CartPole-v1", (0, 15))
    assert list(minari.list_local_datasets()) == ["lab/pole-v3"]
    assert ours.fields["pole_angle"] == make("CartPole-v1").fields["pole_angle"]
    assert ours.terminated.any() and ours.truncated.any()
    env = theirs.recover_environment()
    assert env.spec.max_episode_steps == 15
    for episode in theirs.iterate_episodes():
        env.reset()
        env.unwrapped.state = episode.observations[0].astype(float)
        steps = [env.step(action) for action in episode.actions]
        np.testing.assert_allclose([step[0] for step in steps], episode.observations[1:], atol=1e-4)
        assert [step[2] for step in steps] == episode.terminations.tolist()
        np.testing.assert_allclose(episode.infos["pole_angle"], episode.observations[:, 2])


@pytest.mark.parametrize(
    ("env", "env_kwargs"),
    [("CartPole-v1", {"level_seeds": [0, 5]}), ("Hopper-v5", {"observation_history": 2})],
)
def test_minari_is_given_no_environment_that_gymnasium_cannot_build(tmp_path, env, env_kwargs):
    collect("random", env, tmp_path / "data-v0", steps=20, num_envs=1, env_kwargs=env_kwargs)
    assert minari.MinariDataset(tmp_path / "data-v0" / "data").env_spec is None
    assert load_dataset(tmp_path / "data-v0").env_id == env


def test_no_transition_spans_a_reset_and_fields_follow_the_states(tmp_path):
    collect("random", Counter, tmp_path / "data", episodes=30, num_envs=3)
    dataset = load_dataset(tmp_path / "data")
    batch = everything(dataset, ["count", "pair"])
    assert len(dataset.returns) == 30 and dataset.env_id is None
    assert torch.equal(batch.next_obs, batch.obs + 1)
    assert torch.equal(batch.fields["count"], batch.obs[:, 0])
    assert torch.equal(batch.next_fields["pair"][:, 1], -batch.next_obs[:, 0])
    assert torch.equal(batch.terminated, (batch.action == 1) | (batch.next_obs[:, 0] == 3))


@pytest.mark.parametrize("budget", [{"episodes": 64}, {"steps": 600}])
def test_short_episodes_are_not_favoured(tmp_path, budget):
    lengths = collect("random", Uneven, tmp_path / "data", num_envs=64, **budget).episode_starts.diff()
    assert 0.3 < (lengths == 20).float().mean() < 0.7


def test_an_episode_that_never_ends_is_cut(tmp_path):
    endless = functools.partial(Counter, length=10**6)
    policy = untrained(endless)
    policy.head.logits.bias.data = torch.tensor([50.0, 0.0])
    dataset = collect(policy, endless, tmp_path / "data", episodes=5, num_envs=2, max_steps=3)
    assert everything(dataset).obs[:, 0].tolist() == [0, 1, 2] * 5 and dataset.truncated.sum() == 5


def test_a_mixture_has_one_policy_and_one_noise_in_each_episode(tmp_path):
    policy, out = untrained(Dial), tmp_path / "data"
    dataset = collect(
        [policy, policy, "random"], Dial, out, steps=1000, shares=[1, 2, 1], noise=[0, 0.1, 0], num_envs=8
    )
    made = recipe(out)
    assert [part["steps"] for part in made["policies"]] == [250, 500, 250]
    assert made["episode_policies"] != sorted(made["episode_policies"])
    actions, played = dataset.action.view(-1, 5), torch.tensor(made["episode_policies"])
    assert played.bincount().tolist() == [50, 100, 50]
    assert [actions[played == part].std() for part in range(3)] == pytest.approx(
        [0, 1, 20 / 12**0.5], 0.15, 1e-4
    )


def test_discrete_noise_is_the_chance_of_a_random_action(tmp_path):
    actions = collect(
        untrained(Constant), Constant, tmp_path / "data", steps=500, noise=0.4, num_envs=10
    ).action
    assert actions.bincount().min() / len(actions) == pytest.approx(0.2, abs=0.05)


def test_memory_is_cleared_between_episodes(tmp_path):
    policy = untrained(Dial, memory="gru")
    for weights in policy.parameters():
        weights.data.normal_(0, 0.1, generator=torch.Generator().manual_seed(0))
    actions = collect(policy, Dial, tmp_path / "data", episodes=3, num_envs=1).action.view(3, 5)
    assert (actions == actions[0]).all() and len(actions[0].unique()) == 5


@pytest.mark.parametrize("sizes", [(4,), (3, 4)])
def test_masks_are_obeyed_and_stored(tmp_path, sizes):
    env = functools.partial(Forbidden, sizes=sizes)
    collect([untrained(env), "random"], env, tmp_path / "data", episodes=8, noise=0.5, fields=[])
    batch = everything(load_dataset(tmp_path / "data"), ["action_mask"])
    assert batch.fields["action_mask"].gather(1, batch.action.view(24, -1)[:, :1]).all()


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        ("nested", "matrix"),
        ("cue_in_image", "multi_discrete"),
        ("grid", "multi_binary"),
        ("mission", "discrete"),
        ("scalar", "unbounded"),
    ],
)
def test_spaces_come_back(tmp_path, observations, actions):
    env = make(functools.partial(Match, observations, actions))
    collected = collect("random", env, tmp_path / "data", episodes=3)
    given = {"observation_space": env.observation_space, "action_space": env.action_space}
    for dataset in (load_dataset(tmp_path / "data"), load_dataset(tmp_path / "data", **given)):
        assert observation_leaves(dataset.observation_space) == observation_leaves(env.observation_space)
        assert dataset.action_space == env.action_space and dataset.fingerprint == collected.fingerprint
    assert len(list(minari.MinariDataset(tmp_path / "data" / "data").iterate_episodes())) == 3


def test_discrete_data_does_not_pass_for_continuous(tmp_path):
    collect("random", Constant, tmp_path / "data", episodes=1)
    with pytest.raises(ConfigError, match=r"has actions from Discrete\(2\)"):
        load_dataset(tmp_path / "data", action_space=gym.spaces.Box(-1, 1, (1,)))


def test_the_seed_decides_the_bytes(tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        collect("random", Counter, tmp_path / name, episodes=8, seed=seed)
    a, b, c = ((tmp_path / name / "data" / "main_data.hdf5").read_bytes() for name in "abc")
    assert a == b != c


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("keep")
    for out in ("mine", "mine/notes.txt", "mine/notes.txt/below"):
        with pytest.raises(StorageError, match=r"never overwritten|Cannot write"):
            collect("random", Constant, tmp_path / out, episodes=1)
    with pytest.raises(ConfigError, match=r"episode 0, step \d: obs is nan"):
        collect("random", functools.partial(GoesBad, healthy_steps=2), tmp_path / "bad", episodes=1)

    def full_disk(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(minari_writer.os, "fsync", full_disk)
    with pytest.raises(StorageError, match="No space left"):
        collect("random", Constant, tmp_path / "new", episodes=1)
    assert [path.name for path in tmp_path.rglob("*")] == ["mine", "notes.txt"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": None}, "either steps= or episodes="),
        ({"steps": 5}, "either steps= or episodes="),
        ({"episodes": 1}, "leaves nothing"),
        ({"shares": [1]}, "shares has 1 entries"),
        ({"shares": [0, 0]}, "above 0"),
        ({"noise": [0, 0, 0]}, "run has 2 entries"),
        ({"noise": 1.5}, "at most 1"),
        ({"fields": ["cuont"]}, "Did you mean count"),
        ({"reference_returns": [1, 0]}, "a low and a higher"),
    ],
)
def test_mistakes(tmp_path, options, message):
    with pytest.raises(ConfigError, match=message):
        collect(["random", "random"], Counter, tmp_path / "data", **({"episodes": 4} | options))


def test_what_a_killed_collection_left_is_removed_by_the_next(tmp_path):
    for name in (".old.123.partial", ".busy.456.partial", ".notes.partial"):
        (tmp_path / name / "data").mkdir(parents=True)
    for name in (".old.123.partial.lock", ".other.7.partial.lock"):
        (tmp_path / name).touch()
    with filelock.FileLock(tmp_path / ".busy.456.partial.lock"):
        collect("random", Constant, tmp_path / "new", episodes=1)
        left = {path.name for path in tmp_path.iterdir()}
    assert left == {".busy.456.partial", ".busy.456.partial.lock", ".notes.partial", "new"}
