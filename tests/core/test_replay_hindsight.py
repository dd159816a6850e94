import dataclasses

import pytest
import torch
from replay_reference import reached
from replay_support import by_index, counting, device, make_replay  # noqa: F401

from scoutrl.core.errors import ConfigError
from scoutrl.core.replay import Hindsight

# ruff: noqa: F811 (a fixture is imported and then named as an argument)

GOAL = -1.0


def sparse(achieved, desired):
    return reached(achieved, desired).float() - 1


def never(achieved, desired):
    return torch.zeros(len(achieved), dtype=torch.bool)


def walk(device, steps, hindsight, *, terminated=(), truncated=(), **options):
    """A buffer that holds a walk along the whole numbers, which never reaches its goal."""

    def with_goals(position):
        return {"achieved_goal": position[..., None], "desired_goal": torch.full((steps, 1, 1), GOAL)}

    rollout = counting([-1] * steps, terminated=terminated, truncated=truncated)
    rollout = dataclasses.replace(rollout, obs=with_goals(rollout.obs), next_obs=with_goals(rollout.next_obs))
    replay = make_replay(100, rollout, device, hindsight=hindsight, gamma=0.5, **options)
    replay.add(rollout)
    return replay


def outcomes(replay):
    """Each distinct (position, goal, reward, discount, next position)."""
    sample = replay.sample(500)
    assert torch.equal(sample.obs["desired_goal"], sample.next_obs["desired_goal"])
    start, end = sample.obs["achieved_goal"], sample.next_obs["achieved_goal"]
    columns = start[:, 0], sample.obs["desired_goal"][:, 0], sample.reward, sample.discount, end[:, 0]
    return sorted(set(map(tuple, torch.stack(columns, 1).tolist())))


@pytest.mark.parametrize("max_episode_steps", [None, 1])
def test_goals_are_uniform_over_the_rest_of_the_episode_even_if_it_is_running(device, max_episode_steps):
    replay = walk(
        device, 7, Hindsight(sparse, never, 0.8), truncated=[3], max_episode_steps=max_episode_steps
    )
    sample = replay.sample(7_000)
    for serial, future in [(0, [1, 2, 3, 3.5]), (3, [3.5]), (4, [5, 6, 7])]:
        goals, counts = sample.obs["desired_goal"][sample.index == serial].unique(return_counts=True)
        assert goals.tolist() == [GOAL, *future]
        expected = [0.2] + [0.8 / len(future)] * len(future)
        assert (counts / counts.sum()).tolist() == pytest.approx(expected, abs=0.06)


def test_n_step_returns_stop_where_the_new_goal_is_reached(device):
    assert outcomes(walk(device, 3, Hindsight(sparse, reached, 1.0), n_step=2)) == [
        (0, 1, 0, 0, 1),
        (0, 2, -1, 0, 2),
        (0, 3, -1.5, 0.25, 2),
        (1, 2, 0, 0, 2),
        (1, 3, -1, 0, 3),
        (2, 3, 0, 0, 3),
    ]


def test_a_failure_ends_the_episode_under_any_goal_but_a_success_only_under_its_own(device):
    def at_old_goal(achieved, desired):
        return (achieved[:, 0] == 0.5) & (desired[:, 0] == GOAL)

    replay = walk(device, 2, Hindsight(sparse, at_old_goal, 1.0), terminated=[0, 1])
    assert outcomes(replay) == [(0, 0.5, 0, 0.5, 0.5), (1, 1.5, 0, 0, 1.5)]


def test_a_share_of_zero_changes_nothing(device):
    replay = walk(device, 2, Hindsight(sparse, reached, 0.0), n_step=2)
    assert by_index(replay.sample(50), "reward", "discount") == [(-1.5, 0.25), (-1, 0.5)]


def test_observations_without_goals_and_impossible_shares_are_refused():
    with pytest.raises(ConfigError, match="achieved_goal and desired_goal"):
        make_replay(10, counting([0]), hindsight=Hindsight(sparse, reached))
    with pytest.raises(ConfigError, match="at most 1"):
        Hindsight(sparse, reached, share=4)
