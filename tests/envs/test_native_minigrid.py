"""From the same level and actions, the native MiniGrid does what the `minigrid` package does."""

import collections

import gymnasium as gym
import numpy as np
import pytest
import torch
from native_planner import Planner
from native_support import GRID_IDS, encode_level, grid_reference, native, start_from, states_of

from scoutrl.core.spaces import GridCodes
from scoutrl.core.words import encode_words
from scoutrl.envs.native.grid.rules import DONE, FORWARD, PICK_UP, RIGHT, TOGGLE

BUSY_ACTIONS = [0, 1, 2, 2, 2, 3, 3, 4, 5, 5, 6]


class Lockstep:
    """One native episode beside the reference's, compared at every step. Counts what happened."""

    def __init__(self, env_id, **env_kwargs):
        self.env, self.reference = native(env_id, **env_kwargs), grid_reference(env_id, **env_kwargs)
        self.world = self.reference.unwrapped
        self.events = collections.Counter()

    def reset(self, seed):
        expected, _ = self.reference.reset(seed=seed)
        self.compare(start_from(self.env, [encode_level(self.reference)]), expected)
        self.ended = False

    def step(self, action):
        ahead, carried = self.world.grid.get(*self.world.front_pos), self.world.carrying
        was_locked, was_open = getattr(ahead, "is_locked", False), getattr(ahead, "is_open", True)
        expected, reward, terminated, truncated, _ = self.reference.step(action)
        result = self.env.step(torch.tensor([action]))
        self.compare(result.final_obs, expected)
        assert result.reward.item() == np.float32(reward)
        assert (result.terminated.item(), result.truncated.item()) == (
            terminated,
            truncated and not terminated,
        )
        self.ended = terminated or truncated
        self.events.update(
            won=int(reward > 0),
            lost=int(terminated and reward == 0),
            truncated=int(truncated and not terminated),
            took_key=int(carried is None and getattr(self.world.carrying, "type", "") == "key"),
            dropped=int(carried is not None and self.world.carrying is None),
            unlocked=int(was_locked and not ahead.is_locked),
            opened=int(not was_open and ahead.is_open),
            unboxed=int(action == TOGGLE and getattr(ahead, "type", "") == "box"),
        )
        return result

    def planned(self, seed):
        planner = Planner(self.world.width, self.world.height, seed)
        while not self.ended:
            if (action := planner.act(states_of(self.env)[0])) == DONE:
                return
            yield action

    @staticmethod
    def compare(obs, expected):
        assert np.array_equal(obs["image"][0].numpy(), expected["image"])
        assert obs["direction"].item() == expected["direction"]
        if " key from the " in expected["mission"]:
            assert np.array_equal(obs["mission"][0].numpy(), encode_words(expected["mission"], 17))
        else:
            assert "mission" not in obs


def required_events(env_id):
    required = {"won"}
    if any(name in env_id for name in ("Key", "Unlock", "Locked", "Obstructed")):
        required |= {"took_key", "unlocked"}
    if any(name in env_id for name in ("MultiRoom", "RedBlue")):
        required |= {"opened"}
    if any(name in env_id for name in ("Corridor", "Pickup", "Obstructed")):
        required |= {"dropped"}
    if "Obstructed" in env_id and "Dl-" not in env_id:
        required |= {"unboxed"}
    return required


def test_every_registered_size_of_each_family_is_native():
    grid_reference(GRID_IDS[0])  # registers them
    classes = {gym.spec(env_id).entry_point for env_id in GRID_IDS}
    assert {env_id for env_id, spec in gym.registry.items() if spec.entry_point in classes} == set(GRID_IDS)


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize("env_id", GRID_IDS)
def test_finished_and_random_episodes_match_the_reference(env_id):
    pair = Lockstep(env_id)
    assert pair.env.max_episode_steps == pair.world.max_steps
    assert pair.env.action_space == pair.reference.action_space
    for seed in range(2):
        pair.reset(seed)
        plan = []
        for action in pair.planned(seed):
            pair.step(action)
            plan.append(action)
    assert required_events(env_id) <= set(+pair.events)

    pair.reset(seed)  # wander off from late in the plan, where there are open doors and things in hand
    for action in plan[: len(plan) * 2 // 3] + np.random.default_rng(0).choice(BUSY_ACTIONS, 100).tolist():
        pair.step(action)
        if pair.ended:
            pair.reset(seed := seed + 1)


@pytest.mark.parametrize(
    ("env_id", "events"),
    [
        ("MiniGrid-LavaGapS5-v0", {"lost"}),
        ("MiniGrid-MemoryS7-v0", {"won", "lost"}),
        ("MiniGrid-RedBlueDoors-6x6-v0", {"lost", "opened"}),
        ("MiniGrid-DoorKey-5x5-v0", {"took_key", "dropped", "unlocked", "truncated"}),
        ("MiniGrid-KeyCorridorS3R2-v0", {"took_key", "dropped", "opened"}),
        ("MiniGrid-ObstructedMaze-1Dlhb-v0", {"dropped", "unboxed"}),
    ],
)
def test_long_random_play_matches_the_reference(env_id, events):
    pair = Lockstep(env_id, max_steps=90)
    pair.reset(seed := 0)
    for action in np.random.default_rng(1).choice(BUSY_ACTIONS, 1200).tolist():
        pair.step(action)
        if pair.ended:
            pair.reset(seed := seed + 1)
    assert events <= set(+pair.events)


def test_opening_the_wanted_box_destroys_it_as_in_the_reference():
    pair = Lockstep("MiniGrid-UnlockPickup-v0")
    pair.reset(0)
    for action in pair.planned(0):
        if action == PICK_UP and pair.events["unlocked"]:
            break
        pair.step(action)
    pair.step(TOGGLE)
    pair.step(PICK_UP)
    assert (pair.events["unboxed"], pair.events["won"]) == (1, 0)


def test_termination_beats_truncation():
    pair = Lockstep("MiniGrid-Empty-5x5-v0", max_steps=5)
    pair.reset(0)
    for action in (FORWARD, FORWARD, RIGHT, FORWARD, FORWARD):
        result = pair.step(action)
    assert result.terminated.item() and not result.truncated.item()
    assert result.reward.item() == pytest.approx(0.1)


@pytest.mark.parametrize(("limit", "length"), [(7, 7), (1000, 100), (-1, 100), (None, 100)])
def test_max_episode_steps_only_ever_shortens_an_episode(limit, length):
    pair = Lockstep("MiniGrid-Empty-5x5-v0", max_episode_steps=limit)
    pair.reset(0)
    while not pair.ended:
        result = pair.step(DONE)
    assert result.fields["step_count"].item() == pair.env.max_episode_steps == length


def test_observations_are_codes_and_a_direction():
    env = native("MiniGrid-DoorKey-8x8-v0", 3)
    obs = env.reset()
    assert isinstance(env.observation_space["image"], GridCodes)
    assert list(env.observation_space) == list(obs) == ["direction", "image"]
    assert (obs["image"].shape, obs["image"].dtype) == ((3, 7, 7, 3), torch.uint8)
    assert (obs["direction"].shape, obs["direction"].dtype) == ((3,), torch.int64)


def reference_fields(world):
    things = {(i % world.width, i // world.width): thing for i, thing in enumerate(world.grid.grid) if thing}
    doors = {place: thing for place, thing in things.items() if thing.type == "door"}
    keys = [place for place, thing in things.items() if thing.type == "key" or thing.contains]
    carried = world.carrying.encode() if world.carrying else (-1, -1)
    fields = {
        "agent_position": world.agent_pos,
        "agent_direction": world.agent_dir,
        "step_count": world.step_count,
        "carried_object": carried[0],
        "carried_color": carried[1],
        "has_key": carried[0] == 5,
        "key_position": keys[0] if keys else world.agent_pos,
        "open_doors": sum(door.is_open for door in doors.values()),
        "locked_doors": sum(door.is_locked for door in doors.values()),
    }
    if hasattr(world, "red_door"):
        fields |= {"red_door_is_open": world.red_door.is_open, "blue_door_is_open": world.blue_door.is_open}
    return fields, things


@pytest.mark.parametrize(
    "name",
    [
        "DoorKey-6x6-v0",
        "LockedRoom-v0",
        "ObstructedMaze-1Dlhb-v0",
        "ObstructedMaze-1Q-v1",
        "RedBlueDoors-6x6-v0",
    ],
)
def test_fields_describe_the_reference_up_to_the_last_step(name):
    pair = Lockstep(f"MiniGrid-{name}")
    pair.reset(3)
    _, things = reference_fields(pair.world)
    wanted = getattr(pair.world, "obj", getattr(pair.world, "blue_door", None))
    fixed, door = {}, None
    for place, thing in things.items():
        if thing.type == "goal" or thing is wanted:
            fixed["goal_position"] = place
        elif thing is getattr(pair.world, "red_door", None):
            fixed["red_door_position"] = place
        elif getattr(thing, "is_locked", False):
            fixed["door_position"], door = place, thing
    colors = ["red", "green", "blue", "purple", "yellow", "grey"]
    mission = [colors.index(word) for word in pair.world.mission.split() if word in colors]
    fixed |= dict(
        zip(("mission_key_color", "mission_room_color", "mission_door_color"), mission, strict=False)
    )

    for action in pair.planned(0):
        fields = pair.step(action).fields
        expected = reference_fields(pair.world)[0] | fixed
        if door:
            expected |= {"door_is_open": door.is_open, "door_is_locked": door.is_locked}
        for key, value in fields.items():
            assert np.array_equal(value[0].numpy(), expected[key]), key
    assert pair.events["won"] == 1


@pytest.mark.parametrize("name", ["DoorKey-5x5-v0", "MemoryS7-v0", "LavaGapS5-v0", "RedBlueDoors-6x6-v0"])
def test_pictures_are_the_references(name):
    pair = Lockstep(f"MiniGrid-{name}")
    pair.reset(0)
    for action in pair.planned(0):
        assert np.array_equal(pair.env.render(), pair.world.get_frame())
        pair.step(action)
    assert pair.events["won"] == 1
