import numpy as np
import pytest
import torch

from scoutrl.core.datasets import Dataset
from scoutrl.core.tree import tree_items

LENGTHS, TERMINATES = (4, 6, 3, 6), (True, False, True, False)


class Sample:
    """Four episodes of a task whose time limit is 6, and the transitions that they should give."""

    limit = 6

    def __init__(self, width=11):
        random = np.random.default_rng(0)
        self.episodes = [
            {
                "observations": np.float32(random.normal(size=(length + 1, width)).round(4)),
                "actions": np.float32(random.uniform(-1, 1, (length, 2)).round(4)),
                "rewards": np.float32(random.normal(size=length).round(4)),
                "terminations": (np.arange(length) == length - 1) & terminates,
                "truncations": (np.arange(length) == length - 1) & (not terminates),
            }
            for length, terminates in zip(LENGTHS, TERMINATES, strict=True)
        ]
        self.obs = np.concatenate([each["observations"][:-1] for each in self.episodes])
        self.next_obs = np.concatenate([each["observations"][1:] for each in self.episodes])
        self.action, self.reward, self.terminated, self.truncated = (
            np.concatenate([each[key] for each in self.episodes])
            for key in ("actions", "rewards", "terminations", "truncations")
        )
        self.episode = np.repeat(np.arange(len(LENGTHS)), LENGTHS)
        self.step = np.concatenate([np.arange(length) for length in LENGTHS])

    def d4rl(self, without=()):
        arrays = {
            "observations": self.obs,
            "next_observations": self.next_obs,
            "actions": self.action,
            "rewards": self.reward,
            "terminals": self.terminated,
            "timeouts": self.truncated,
        }
        return {key: values.copy() for key, values in arrays.items() if key not in without}

    def check(self, dataset: Dataset, successors=True):
        """Without `successors`, each truncated episode loses its last step, and a terminal state repeats."""
        expected = {name: getattr(self, name) for name in ("obs", "next_obs", "action", "reward")}
        expected |= {"terminated": self.terminated, "truncated": self.truncated}
        if not successors:
            expected["next_obs"] = np.where(self.terminated[:, None], self.obs, self.next_obs)
            expected["truncated"] = np.roll(self.truncated, -1)
            expected = {name: values[~self.truncated] for name, values in expected.items()}
        found = dataset.read(torch.arange(len(dataset)))
        for name, values in expected.items():
            parts = [
                part.flatten(1) if part.ndim > 1 else part for _, part in tree_items(getattr(found, name))
            ]
            np.testing.assert_array_equal(torch.cat(parts, -1).numpy(), values, name, strict=True)
        ends = np.flatnonzero(expected["terminated"] | expected["truncated"]) + 1
        assert dataset.episode_starts.tolist() == [0, *ends]


@pytest.fixture
def sample():
    return Sample()
