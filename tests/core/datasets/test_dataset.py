import pickle

import numpy as np
import pytest
import torch
from gymnasium import spaces

from scoutrl.core import ConfigError
from scoutrl.core.datasets import Dataset, load_dataset
from scoutrl.core.env import observation_fields
from scoutrl.core.graphs import Graphed
from scoutrl.core.spaces import GridCodes, observation_leaves


def build(sample, **changes):
    arrays = {
        "observations": sample.obs,
        "actions": sample.action,
        "rewards": sample.reward,
        "terminated": sample.terminated,
        "truncated": sample.truncated,
        "next_observations": sample.next_obs,
    }
    return Dataset.from_arrays(**(arrays | changes))


def test_arrays_become_transitions_with_each_state_stored_once(sample):
    dataset = build(sample)
    sample.check(dataset)
    assert len(dataset.record.states[()]) == 19 + 4
    assert dataset.returns.tolist() == pytest.approx([each["rewards"].sum() for each in sample.episodes])
    assert dataset.observation_space == spaces.Box(-np.inf, np.inf, (11,), np.float32)
    assert (dataset.has_rewards, dataset.env_id, dataset.reference_returns) == (True, None, None)
    assert dataset.warnings == []
    sample.obs[:] = 0
    assert dataset.read(torch.tensor([1])).obs.any()


def test_the_fingerprint_follows_the_transitions_and_not_their_layout(sample):
    with_finals = torch.from_numpy(np.concatenate([each["observations"] for each in sample.episodes]))
    same = build(sample, observations=with_finals, next_observations=None)
    sample.check(same)
    assert same.fingerprint == build(sample).fingerprint == pickle.loads(pickle.dumps(same)).fingerprint
    seen = {same.fingerprint}
    for values in (sample.next_obs[-1], sample.obs[0], sample.action[7], sample.reward[5:]):
        values[0] += 0.01
        seen.add(build(sample).fingerprint)
    assert len(seen) == 5


def test_termination_wins_a_tie(sample):
    sample.check(build(sample, truncated=sample.terminated | sample.truncated))


def test_episode_numbers_alone_are_enough_and_rewards_may_be_absent(sample):
    dataset = Dataset.from_arrays(sample.obs, sample.action, episodes=sample.episode)
    assert dataset.episode_starts.tolist() == [0, 3, 8, 10, 15]
    assert not dataset.has_rewards and not dataset.reward.any() and not dataset.terminated.any()
    assert any("no rewards" in warning for warning in dataset.warnings)


def test_dict_and_image_observations_with_fields(sample):
    def observe(values):
        return {
            "camera": np.uint8(values[:, :1, None] > 0) * np.ones((8, 9), np.uint8),
            "arm": {"angle": values},
        }

    fields = {"time": sample.step, "is_success": sample.terminated, "gaps": np.where(sample.step, 1, np.nan)}
    dataset = build(
        sample, observations=observe(sample.obs), next_observations=observe(sample.next_obs), fields=fields
    )
    assert [leaf.kind for leaf in observation_leaves(dataset.observation_space)] == ["vector", "image"]
    shapes = {name: field.shape for name, field in dataset.fields.items()}
    assert shapes == {"arm_angle": (11,), "camera": (8, 9), "time": (), "success": ()}
    assert "left out: gaps" in dataset.warnings[0]
    batch = dataset.read(torch.tensor([[2, 3, 4]]), ["time", "camera"])
    assert batch.obs["camera"].dtype == torch.uint8 and batch.fields["camera"].dtype == torch.float32
    assert batch.next_obs["camera"].shape == (1, 3, 8, 9)
    assert (batch.fields["time"].tolist(), batch.next_fields["time"].tolist()) == ([[2, 3, 0]], [[3, 3, 1]])
    with pytest.raises(ConfigError, match="Did you mean time"):
        dataset.read(torch.tensor([0]), ["tyme"])


def test_each_array_of_an_observation_is_a_field():
    vector = spaces.Box(0, 1, (2,))
    nested = spaces.Dict(a=spaces.Dict(b=vector), c=spaces.Tuple([vector]), action_mask=spaces.MultiBinary(2))
    names = [
        list(observation_fields(observation_leaves(each)))
        for each in (vector, spaces.Tuple([vector] * 2), nested)
    ]
    assert names == [["obs"], ["obs_0", "obs_1"], ["a_b", "c_0"]]


@pytest.mark.gpu
def test_reading_can_be_held_in_a_graph(sample):
    dataset = build(sample, fields={"time": sample.step})
    moved, index = dataset.to("cuda"), torch.zeros(2, dtype=torch.int64, device="cuda")
    read = Graphed(lambda: moved.read(index, ["time", "obs"]).next_obs, index.device)
    for rows in torch.arange(6).view(3, 2):
        index.copy_(rows)
        assert torch.equal(read().cpu(), dataset.read(rows).next_obs)
    assert dataset.device.type == "cpu" and moved.fingerprint == dataset.fingerprint


@pytest.mark.parametrize(
    ("actions", "space"),
    [
        ([0, 2, 1], spaces.Discrete(3)),
        ([[-1], [1], [0]], spaces.Discrete(3, start=-1)),
        ([[0.0], [1.0], [1.0]], spaces.Box(0, 1, (1,))),
        ([[0, 3], [1, 0], [1, 1]], spaces.MultiDiscrete([2, 4])),
        ([[True, False]] * 3, spaces.MultiBinary(2)),
        ([0.5, -0.25, 0], spaces.Box(-0.25, 0.5, (1,))),
        ([[2.5, 0], [5, 0.5], [3, -1]], spaces.Box(np.float32([2.5, -1]), np.float32([5, 0.5]))),
    ],
)
def test_action_spaces_are_inferred(actions, space):
    dataset = Dataset.from_arrays(np.arange(4.0), actions)
    assert dataset.action_space == space
    assert all(space.contains(action) for action in dataset.action.numpy())


def test_given_spaces_decide_structure_and_dtypes(sample):
    wide = spaces.Dict(state=spaces.Box(-9, 9, (1, 11), np.float64))
    source = build(sample, actions=sample.step[:, None] * 1.0)
    dataset = load_dataset(source, observation_space=wide, action_space=spaces.Discrete(9))
    batch = dataset.read(torch.tensor([1]))
    assert (batch.obs["state"].dtype, batch.obs["state"].shape) == (torch.float64, (1, 1, 11))
    assert batch.action.tolist() == [1] and batch.action.dtype == torch.int64
    assert dataset.observation_space is wide and load_dataset(source) is source


def test_actions_slightly_outside_are_clipped_in_a_copy(sample):
    source = build(sample)
    dataset = load_dataset(source, action_space=spaces.Box(-0.8, 0.8, (2,)))
    assert dataset.action.abs().max() == pytest.approx(0.8) and source.action.abs().max() > 0.9
    assert "clipped" in dataset.warnings[0]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"observation_space": spaces.Box(-9, 9, (12,))}, r"observations has shape \(11,\) in every episode"),
        (
            {"observation_space": spaces.Box(-0.1, 0.1, (11,))},
            r"episode 0, step 0 .*observations\[2\] .*units",
        ),
        ({"observation_space": spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(2))}, "structure"),
        ({"action_space": spaces.MultiDiscrete([2, 2])}, r"episode 0, step 0 .*actions\[0\] .*whole numbers"),
        (
            {"action_space": spaces.Discrete(3), "actions": np.arange(19) // 3},
            r"episode 1, step 5 .*actions is 3",
        ),
        ({"action_space": "Box"}, "must be continuous, discrete"),
        ({"action_space": (1, [0, 2])}, "must be continuous, discrete"),
        ({"observation_space": "Box"}, "must be a space"),
        ({"max_episode_steps": 0}, "at least 1"),
        ({"rewards": np.full(19, 1e39)}, "too large for float32"),
        ({"rewards": np.ones((19, 2))}, "one number for each step"),
        ({"actions": [[0], [1, 2]]}, "differ in length"),
        ({"actions": ["left"] * 19}, "must hold numbers"),
        ({"actions": []}, "no transitions"),
        ({"episodes": np.zeros(19)}, "step 3 .*terminated is true, but the episode goes on"),
        ({"terminated": np.zeros(19), "truncated": np.ones(19), "next_observations": None}, "no transitions"),
    ],
)
def test_what_does_not_fit_is_refused(sample, given, message):
    with pytest.raises(ConfigError, match=message):
        build(sample, **given)


def test_a_code_outside_a_grids_range_is_refused():
    grids = np.zeros((3, 2, 2, 3), np.uint8)
    grids[2, 0, 0, 2] = 3
    with pytest.raises(ConfigError, match=r"episode 0, step 2: observations\[2\] is 3"):
        Dataset.from_arrays(grids, [0, 1], observation_space=GridCodes(2, 2))


def test_each_diagnostic_is_reported():
    obs = np.column_stack([np.arange(5.0), np.ones(5), 1e7 * np.arange(5)])
    ends = np.tile([0, 0, 0, 1], 3)
    dataset = Dataset.from_arrays(
        np.tile(obs, (3, 1)), np.tile([-1.0, 1, 1, 0.5], 3), np.zeros(12), truncated=ends
    )
    text = dataset.describe()
    for expected in (
        "never change: observations[1]",
        "a million: observations[2]",
        "75% of the action values",
    ):
        assert expected in text
    for expected in (
        "Every reward is 0",
        "No episode terminates",
        "2 repeat an earlier",
        "0 terminated, 3 truncated",
    ):
        assert expected in text
    assert "3 never occur" in Dataset.from_arrays(obs, [0, 4, 0, 4]).describe()
    assert "before being scaled" in load_dataset(dataset, action_space=spaces.Box(-2, 2, (1,))).describe()


def test_shuffled_transitions_are_kept_apart_and_reported(sample):
    order = np.arange(19)[::-1]
    dataset = Dataset.from_arrays(
        sample.obs[order], sample.action[order], next_observations=sample.next_obs[order]
    )
    assert torch.equal(dataset.read(torch.arange(19)).next_obs, torch.from_numpy(sample.next_obs[order]))
    assert "shuffled" in dataset.warnings[-1]
