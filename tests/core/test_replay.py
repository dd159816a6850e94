import copy
import dataclasses

import numpy as np
import pytest
import torch
from replay_reference import Reference, Stream, goal_reward, reached, score
from replay_support import by_index, counting, device, frequencies, make_replay  # noqa: F401

from scoutrl.core.errors import ConfigError
from scoutrl.core.replay import Hindsight
from scoutrl.core.replay.host_ring import HostRing

# ruff: noqa: F811 (a fixture is imported and then named as an argument)

MODES = {
    "uniform": {},
    "n-step": {"n_step": 4},
    "prioritised": {"n_step": 2, "priority_exponent": 0.7},
    "hindsight": {"hindsight": Hindsight(goal_reward, reached)},
    "all": {"n_step": 3, "priority_exponent": 1.0, "hindsight": Hindsight(goal_reward, reached, 0.6)},
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("capacity", "num_envs", "ending", "max_episode_steps"),
    [(17, 1, 0.2, 3), (50, 3, 0.1, None), (70, 4, 0.4, None), (3, 3, 0.3, None), (40, 2, 1.0, None)],
)
def test_samples_match_a_list_of_whole_transitions(
    device, mode, capacity, num_envs, ending, max_episode_steps
):
    random, stream, options = np.random.default_rng(capacity), Stream(num_envs, ending), MODES[mode]
    example = Stream(num_envs, ending).rollout(1)
    replay = make_replay(capacity, example, device, gamma=0.9, max_episode_steps=max_episode_steps, **options)
    reference = Reference(capacity, num_envs, 0.9, replay.n_step)
    for turn, steps in enumerate([1, 1, 2, 5, 1, 7, 1, 3, 30, 1, 4, 2]):
        rollout = stream.rollout(steps)
        replay.add(rollout)
        reference.add(rollout)
        if random.random() < 0.3:
            replay.cut()
            reference.cut()
            stream.restart()
        assert len(replay) == len(reference.held())
        chosen_score = score if turn % 2 else None
        sample = replay.sample(12, score=chosen_score)
        reference.check(sample, chosen_score, hindsight="hindsight" in options)
        assert (sample.weight is None) == ("priority_exponent" not in options)
        replay.update_priorities(sample.index, sample.reward)


@pytest.mark.parametrize("relabel", [None, lambda batch: batch.reward])
def test_n_step_returns_stop_at_episode_ends_and_at_the_newest_step(device, relabel):
    rollout = counting([1, 2, 4, 8, 16, 32, 64, 128], terminated=[3], truncated=[5])
    replay = make_replay(100, rollout, device, gamma=0.5, n_step=3)
    replay.add(rollout)
    assert by_index(replay.sample(200, score=relabel), "obs", "reward", "discount", "next_obs") == [
        (0, 3, 0.125, 3),
        (1, 6, 0, 3.5),
        (2, 8, 0, 3.5),
        (3, 8, 0, 3.5),
        (4, 32, 0.25, 5.5),
        (5, 32, 0.5, 5.5),
        (6, 128, 0.25, 8),
        (7, 128, 0.5, 8),
    ]


def test_termination_beats_truncation(device):
    rollout = counting([1], terminated=[0], truncated=[0])
    replay = make_replay(10, rollout, device)
    replay.add(rollout)
    assert replay.sample(1).discount.item() == 0


def test_nothing_is_stitched_across_a_cut(device):
    replay = make_replay(100, counting([1]), device, gamma=0.5, n_step=3)
    replay.cut()
    replay.add(counting([1, 2]))
    replay.cut()
    replay.cut()
    replay.add(counting([100], start=50))
    rows = by_index(replay.sample(100), "obs", "reward", "discount", "next_obs")
    assert rows == [(0, 2, 0.25, 2), (1, 2, 0.5, 2), (50, 100, 0.5, 51)]


def test_uniform_sampling_is_uniform_over_the_newest_transitions(device):
    rollout = counting([0] * 27, terminated=[20])
    replay = make_replay(10, rollout, device)
    replay.add(rollout)
    seen = frequencies(replay, 27)
    assert not seen[:17].any()
    torch.testing.assert_close(seen[17:], torch.full((10,), 0.1), atol=0.01, rtol=0)


@pytest.mark.parametrize("length", [1, 3, 10])
def test_short_episodes_fill_the_whole_capacity(device, length):
    ends = [*range(49, 5000, 50), *range(5000, 10_000, length)]  # they become short once the ring has wrapped
    rollout = counting([0] * 10_000, truncated=ends)
    replay = make_replay(4000, rollout, device)
    replay.add(rollout)
    assert len(replay) == 4000
    assert by_index(replay.sample(80_000), "next_obs") == [
        (each,) for each in rollout.next_obs[6000:, 0].tolist()
    ]


def test_a_checkpoint_with_fewer_final_states_is_taken_over(device):
    first, second = (
        counting([0] * 330, truncated=range(0, 330, 25)),
        counting([0] * 50, start=330, truncated=range(380)),
    )
    small = HostRing(100, first.map(lambda values: values[0]), None)
    small.write(first)
    replay = make_replay(100, first, device)
    replay.load_state_dict({"ring": small.state_dict(), "priorities": None})
    replay.add(second)
    expected = torch.cat([first.next_obs[280:], second.next_obs])[:, 0].tolist()
    assert by_index(replay.sample(3000), "next_obs") == [(each,) for each in expected]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.uint32, torch.float16, torch.bfloat16])
def test_observations_keep_their_dtype(device, dtype):
    rollout = counting([0, 0])
    rollout = dataclasses.replace(rollout, obs=rollout.obs.to(dtype), next_obs=rollout.next_obs.to(dtype))
    replay = make_replay(10, rollout, device)
    replay.add(rollout)
    replay.cut()
    for sample in (replay.sample(50), replay.sample(50, score=lambda batch: batch.reward)):
        assert sample.obs.dtype == sample.next_obs.dtype == dtype
        assert by_index(sample, "obs", "next_obs") == [(0, 1), (1, 2)]


def test_rollouts_of_other_strides_and_dtypes_are_converted(device):
    rollout = counting([1, 2, 3], terminated=[1])
    replay = make_replay(10, rollout, device, gamma=0.5)
    replay.add(rollout.map(lambda values: values.double().repeat(1, 2).requires_grad_()[:, :1]))
    sample = replay.sample(50)
    assert by_index(sample, "action", "reward", "discount") == [(0, 1, 0.5), (1, 2, 0), (2, 3, 0.5)]
    assert not sample.obs.requires_grad


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_rollout_that_is_refilled_or_given_new_leaves_is_read_anew(device, dtype):
    rollout = counting([1], truncated=[0])
    rollout = dataclasses.replace(rollout, reward=rollout.reward.to(dtype), note={"bonus": torch.zeros(1, 1)})
    replay = make_replay(10, rollout, device, max_episode_steps=1)
    replay.add(rollout)
    rollout.reward.fill_(2)
    replay.add(rollout)
    rollout.note["bonus"] = torch.full((1, 1), 10.0)
    replay.add(rollout)
    sample = replay.sample(50, score=lambda batch: batch.reward + batch.note["bonus"])
    assert by_index(sample, "reward") == [(1,), (2,), (12,)]


def test_misuse_is_refused_and_stores_nothing(device):
    rollout = Stream(2, 0.1).rollout(3)
    replay = make_replay(10, rollout, device)
    with pytest.raises(ValueError, match=r"action has shape \(3, 2, 1\).*\(time, 2, 2\)"):
        replay.add(dataclasses.replace(rollout, action=rollout.action[..., :1]))
    with pytest.raises(ValueError, match="has shape"):
        replay.add(rollout.map(lambda values: values[0]))
    assert len(replay) == 0
    with pytest.raises(ValueError, match="empty"):
        replay.sample(1)
    replay.add(rollout)
    with pytest.raises(ConfigError, match="one number for each row"):
        replay.sample(4, score=lambda batch: batch.reward[:, None])


@pytest.mark.parametrize(
    ("capacity", "options", "message"),
    [
        (10**13, {}, r"10,000,000,000,000 transitions needs [\d,.]+ GiB.*algo.buffer_size"),
        (1, {}, r"algo.buffer_size must be at least num_envs \(2\)"),
        (10, {"n_step": 0}, "n_step"),
        (10, {"priority_exponent": -1}, "priority_exponent"),
    ],
)
def test_impossible_settings_are_refused(capacity, options, message):
    with pytest.raises(ConfigError, match=message):
        make_replay(capacity, Stream(2, 0.1).rollout(1), **options)


def test_a_copy_that_would_share_memory_is_refused():
    with pytest.raises(TypeError, match="state_dict"):
        copy.deepcopy(make_replay(10, counting([0])))
