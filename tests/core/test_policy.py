import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from scoutrl.algos import PPO, evaluate, load_policy
from scoutrl.core import ConfigError, StorageError
from scoutrl.core.actions import ActionScaler, ActionSpec
from scoutrl.core.spaces import observation_leaves

DOORKEY = "MiniGrid-DoorKey-5x5-v0"


@pytest.fixture
def saved(tmp_path):
    PPO("CartPole-v1", num_envs=1).policy.save(tmp_path / "policy.pt")
    return tmp_path / "policy.pt"


def test_actions_are_scaled_only_where_bounded():
    space = spaces.Box(np.float32([2, -np.inf, 0]), np.float32([5, np.inf, np.inf]))
    actions = ActionScaler(ActionSpec.of(space))(torch.tensor([[0.0, 7.0, -1.0], [3.0, -7.0, 2.0]]))
    assert actions.tolist() == [[3.5, 7, 0], [5, -7, 2]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_extreme_actions_stay_inside_the_space(dtype):
    space = spaces.Box(*((0, 3) if dtype is np.int32 else (-0.1, 0.7)), (1,), dtype)
    for action in ActionScaler(ActionSpec.of(space))(torch.tensor([[-9.0], [-1.0], [0.3], [1.0], [9.0]])):
        assert space.contains(action.numpy())


def test_an_unsupported_leaf_is_named_by_its_path():
    with pytest.raises(ConfigError, match=r"observation\['a'\]\[1\] is a Sequence"):
        observation_leaves(
            spaces.Dict(a=spaces.Tuple((spaces.Discrete(2), spaces.Sequence(spaces.Discrete(2)))))
        )


def test_a_minigrid_policy_takes_the_raw_observation_and_samples():
    policy, (obs, _) = PPO(DOORKEY, num_envs=1).policy, gym.make(f"minigrid:{DOORKEY}").reset(seed=0)
    assert isinstance(obs["mission"], str)
    assert len({policy.act(obs) for _ in range(50)}) > 1
    assert len({policy.act(obs, deterministic=True) for _ in range(10)}) == 1


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ((np.zeros(4), {}), "without the info"),
        (np.zeros((1, 4)), r"must have shape \(4,\)"),
        ([0, 0, np.nan, 0], "not finite"),
    ],
)
def test_a_bad_observation_is_explained(saved, observation, message):
    with pytest.raises(ConfigError, match=message):
        load_policy(saved).act(observation)


def test_an_environment_with_other_spaces_is_refused(saved):
    with pytest.raises(ConfigError, match=r"shape \(4,\), but Pendulum-v1 has"):
        evaluate(load_policy(saved), "Pendulum-v1")


def test_a_newer_file_asks_for_an_upgrade(saved):
    torch.save(torch.load(saved, weights_only=True) | {"format_version": 99}, saved)
    with pytest.raises(StorageError, match=r"version 99.*Upgrade"):
        load_policy(saved)


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped"])
def test_a_damaged_file_is_refused(saved, damage):
    data = bytearray(saved.read_bytes())
    data[len(data) // 2] ^= 1
    saved.write_bytes({"empty": b"", "cut": data[:-100], "flipped": data}[damage])
    with pytest.raises(StorageError, match="damaged"):
        load_policy(saved)


def test_a_file_cannot_run_code(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    torch.save(
        {"format": "scoutrl policy", "format_version": 1, "spec": MakesAFile()}, tmp_path / "policy.pt"
    )
    with pytest.raises(StorageError):
        load_policy(tmp_path)
    assert not (tmp_path / "made").exists()
