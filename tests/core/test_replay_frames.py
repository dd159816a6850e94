"""Replay that stores each image of a stack once, against replay that stores whole stacks."""

import dataclasses
from pathlib import Path

import pytest
import torch
from gymnasium import spaces
from replay_support import device, make_replay  # noqa: F401

from scoutrl.core.policy.frames import FrameStack
from scoutrl.core.replay.hindsight import ACHIEVED, DESIRED, Hindsight
from scoutrl.core.spaces import observation_leaves
from scoutrl.core.transition import Transition

RELEASED = Path(__file__).parents[1] / "fixtures" / "released" / "stacked_replay.pt"
"""The first release's state after the first 15 steps of `play(3, 2, 16)`, with a capacity of 10."""


def play(depth, envs, side, steps=40):
    """Steps as a collector stacks them. Each image has one random shade, and episodes are often short."""
    space = spaces.Dict(image=spaces.Box(0, 255, (side, side, 3), "uint8"), speed=spaces.Box(0, 1, (1,)))
    frames, generator = FrameStack(observation_leaves(space), depth), torch.Generator().manual_seed(0)

    def observe():
        shades = torch.randint(1, 256, (envs, 1, 1, 1), generator=generator, dtype=torch.uint8)
        return {"image": shades.repeat(1, side, side, 3), "speed": shades.view(envs, 1) / 255}

    obs, played = frames.push(frames.blank(envs, "cpu"), observe()), []
    for _ in range(steps):
        draw, final, fresh = torch.rand(envs, generator=generator), observe(), observe()
        ended, stacks = draw < 0.25, frames.stacks(obs)
        flags = {"terminated": draw < 0.1, "truncated": ended & (draw >= 0.1)}
        step = Transition(obs=obs, action=draw, reward=draw, next_obs=frames.push(stacks, final), **flags)
        played.append(step.map(lambda values: values[None]))
        new = {
            key: torch.where(ended.view(-1, *[1] * (fresh[key].ndim - 1)), fresh[key], final[key])
            for key in fresh
        }
        obs = frames.push(stacks, new, ended)
    return frames, played


def assert_same_samples(first, second):
    torch.testing.assert_close(vars(first.sample(64)), vars(second.sample(64)), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("depth", "envs", "capacity", "n_step"), [(2, 1, 1, 1), (4, 3, 10, 3), (3, 2, 500, 1)]
)
def test_samples_equal_those_of_whole_stacks(depth, envs, capacity, n_step, device):  # noqa: F811
    frames, played = play(depth, envs, 16)
    once, whole = (
        make_replay(capacity, played[0], device, n_step=n_step, frames=each) for each in (frames, None)
    )
    for step in played:
        for replay in (once, whole):
            replay.add(step.map(lambda values: values.to(device)))
        assert len(once) == len(whole)
        assert_same_samples(once, whole)
    loaded = make_replay(capacity, played[0], device, n_step=n_step, frames=frames)
    loaded.load_state_dict(once.state_dict())
    loaded.generator.set_state(whole.generator.get_state())
    assert_same_samples(loaded, whole)


@pytest.mark.parametrize("goal", ["image", "speed"])
def test_hindsight_gives_the_goals_of_whole_stacks(goal):
    def with_goals(obs):
        return {**obs, ACHIEVED: obs[goal], DESIRED: obs[goal]}

    def is_reached(achieved, desired):
        return (achieved == desired).flatten(1).all(1)

    space = spaces.Dict(image=spaces.Box(0, 255, (16, 16, 3), "uint8"), speed=spaces.Box(0, 1, (1,)))
    frames = FrameStack(observation_leaves(spaces.Dict(with_goals(space.spaces))), 3)
    played = [
        dataclasses.replace(step, obs=with_goals(step.obs), next_obs=with_goals(step.next_obs))
        for step in play(3, 2, 16)[1]
    ]
    options = {"n_step": 2, "hindsight": Hindsight(is_reached, is_reached)}
    once, whole = (make_replay(21, played[0], frames=each, **options) for each in (frames, None))
    for step in played:
        once.add(step), whole.add(step)
    assert_same_samples(once, whole)


def test_priorities_draw_only_transitions_whose_frames_are_held():
    frames, played = play(4, 2, 16)
    replay = make_replay(6, played[0], frames=frames, priority_exponent=0.6)
    for step in played:
        replay.add(step)
    sample, seen = replay.sample(200), torch.cat([step.obs["image"][0] for step in played])
    assert sample.index.unique().tolist() == [*range(74, 80)] and sample.obs["image"].equal(
        seen[sample.index]
    )


def test_room_is_reserved_for_little_more_than_one_copy_of_each_frame():
    frames, (step,) = play(4, 4, 16, steps=1)
    assert make_replay(10_000, step, frames=frames, max_episode_steps=100).nbytes < 1.2 * 10_000 * 16 * 16 * 3


def test_whole_stacks_from_the_first_release_are_all_kept_and_added_to():
    frames, played = play(3, 2, 16)
    loaded, whole = (make_replay(10, played[0], frames=each) for each in (frames, None))
    loaded.load_state_dict(torch.load(RELEASED, weights_only=True))
    for time, step in enumerate(played):
        if time >= 15:
            assert_same_samples(loaded, whole)
            loaded.add(step)
        whole.add(step)
