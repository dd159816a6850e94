import numpy as np
import pytest
import torch
from gymnasium import spaces

from scoutrl.algos import BC, TD3BC
from scoutrl.core import ConfigError
from scoutrl.core.actions import ActionScaler, ActionSpec
from scoutrl.core.datasets import Dataset, load_dataset

RANDOM = np.random.default_rng(0)
OBS, UNIT = RANDOM.normal(size=(200, 2)), RANDOM.uniform(-1, 1, (200, 2))
ENDS = np.arange(200) % 10 == 9


def as_policies_see(dataset):
    return ActionScaler(ActionSpec.of(dataset.action_space)).invert(dataset.action)


@pytest.mark.parametrize("seed", range(8))
def test_units_and_offsets_of_actions_change_nothing(tmp_path, seed):
    random = np.random.default_rng(seed)
    scale = 10 ** random.uniform(-9, 9, 2)
    actions = np.c_[scale * (UNIT + 10 ** random.uniform(-1, 8, 2)), np.full(200, 0.3)]
    times = 1.7e9 + OBS
    header = "obs_0,obs_1,action_0,action_1,action_2,done"
    np.savetxt(tmp_path / "log.csv", np.c_[times, actions, ENDS], delimiter=",", header=header)
    expected = as_policies_see(Dataset.from_arrays(OBS, np.c_[UNIT, np.zeros(200)], terminated=ENDS))
    for dataset in (Dataset.from_arrays(times, actions, terminated=ENDS), load_dataset(tmp_path / "log.csv")):
        torch.testing.assert_close(as_policies_see(dataset), expected, atol=2e-3, rtol=0)
        np.testing.assert_array_equal(dataset.read(torch.arange(200)).obs, times)


def test_a_rescaled_dataset_trains_like_the_original():
    def learned(scale, offset):
        dataset = Dataset.from_arrays(OBS, scale * UNIT + offset, OBS[:, 0], ENDS)
        agent = TD3BC(dataset, TD3BC.Config(hidden=(8,), batch_size=16))
        agent.learn(30, progress=False)
        return (np.array([agent.policy.act(obs) for obs in np.float32(OBS[:9])]) - offset) / scale

    np.testing.assert_allclose(learned(np.array([1e-4, 0.5]), np.array([0, 1e6])), learned(1, 0), atol=1e-3)


@pytest.mark.parametrize(
    ("declared", "actions", "space"),
    [
        ("continuous", [[18, 6], [0, 50]], spaces.Box(np.float32([0, 6]), np.float32([18, 50]))),
        ("discrete", [0.0, 2.0], spaces.Discrete(3)),
        (5, [0.0, 2.0], spaces.Discrete(5)),
        (3, [[0, 1], [1, 1]], spaces.MultiDiscrete([3, 3])),
        ([-1, 1], [0, 1], spaces.Box(-1, 1, (1,))),
        ([0, [1, 9]], [[0.5, 2], [0, 3]], spaces.Box(np.float32([0, 0]), np.float32([1, 9]))),
    ],
)
def test_the_action_space_can_be_declared(tmp_path, declared, actions, space):
    np.savez(tmp_path / "log.npz", observations=[0.0, 1.0], actions=actions)
    assert load_dataset(tmp_path / "log.npz", columns={"action_space": declared}).action_space == space
    assert Dataset.from_arrays([0.0, 1.0], actions, action_space=declared).action_space == space


def test_integers_that_may_be_amounts_are_refused():
    with pytest.raises(ConfigError, match=r"3 of 2,001 such choices.*columns\.action_space=continuous"):
        Dataset.from_arrays(np.zeros(3), [1000, 1500, 2000])
    with pytest.raises(ConfigError, match="but the task has"):
        source = Dataset.from_arrays(np.zeros(2), [0, 1])
        load_dataset(source, columns={"action_space": "continuous"}, action_space=spaces.Discrete(2))


@pytest.mark.parametrize(
    ("actions", "name", "space", "fingerprint"),
    [
        ([0.0, 1.0, 1.0], "log.npz", spaces.Discrete(2), "4bc74deca5431cd0"),
        ([0.01, -0.01, 0.0], "log.npz", spaces.Box(-1, 1, (1,)), "9a1cad7df0bcdbd1"),
        ([1e6, 1e6 + 0.5, 1e6], "log.npz", spaces.Box(1e6, 1e6 + 0.5, (1,)), "2a0312a16900dc80"),
        ([-1.0, 0.0, 900.0], "log.csv", spaces.Discrete(902, start=-1), "b40aa6a1950c9499"),
    ],
)
def test_runs_of_the_first_release_get_the_spaces_and_digests_that_they_had(
    tmp_path, actions, name, space, fingerprint
):
    obs, path = 1.7e9 + np.arange(3.0), tmp_path / name
    np.savez(tmp_path / "log.npz", observations=obs, actions=actions)
    np.savetxt(tmp_path / "log.csv", np.c_[obs, actions], delimiter=",", header="obs,action")
    for source in (path, load_dataset(path)):
        dataset = load_dataset(source, v1_spaces=True)
        assert (dataset.action_space, dataset.fingerprint) == (space, fingerprint)


def test_a_mask_that_the_logged_actions_break_is_ignored():
    def logged(actions):
        return Dataset.from_arrays([0.0, 1, 2], actions, fields={"action_mask": [[1, 1], [1, 0], [1, 1]]})

    assert "action_mask" in logged([1, 0]).fields
    agent = BC(logged([0, 1]), BC.Config(hidden=(8,), batch_size=2))
    agent.learn(2, progress=False)
    assert not agent.policy.spec.masked and "action_mask forbids" in agent.dataset.describe()
