"""A level that only lays out its grid runs in the kernel exactly as in its class, and any other does not."""

import collections
import functools
import logging
import random
import time

import gymnasium as gym
import numpy as np
import own_levels as levels
import pytest
import torch
from minigrid.core.world_object import Ball, Key, Lava
from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper, PositionBonus
from native_planner import Planner
from native_support import random_actions, record, same, states_of, trajectory

from scoutrl.algos import PPO
from scoutrl.core.errors import ConfigError, TrainingError
from scoutrl.core.tree import tree_items
from scoutrl.envs import make, make_reference
from scoutrl.envs.gymnasium import watchdog
from scoutrl.envs.gymnasium.level_seeds import level_overlap
from scoutrl.envs.native.grid.rules import DONE
from scoutrl.envs.native.grid.state import CELLS, KEY, kind_of

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")


@pytest.fixture(autouse=True)
def brief_trials(monkeypatch):
    for name, value in {"_COPIES": 4, "_LEVELS": 16, "_EPISODES": 2}.items():
        monkeypatch.setattr(f"scoutrl.envs.own_levels.examination.{name}", value)
    monkeypatch.setattr("scoutrl.envs.own_levels.comparison._STEPS", 10)
    monkeypatch.setattr("scoutrl.envs.gymnasium.probe.PROBE_STEPS", 2)


def pair(source, seed, **env_kwargs):
    """The native batch and the reference, both held to the one level with this seed."""
    env_kwargs["level_seeds"] = [seed, seed + 1]
    ours = make(source, env_kwargs=env_kwargs)
    reference = make_reference(source, env_kwargs=env_kwargs)
    assert (ours.backend, reference.backend) == ("native", "gymnasium")
    assert ours.observation_space == reference.observation_space
    assert (ours.action_space, ours.max_episode_steps) == (
        reference.action_space,
        reference.max_episode_steps,
    )
    assert same(ours.reset(), reference.reset())
    return ours, reference


def step_both(ours, reference, action):
    got, expected = (record(env.step(torch.tensor([action]))) for env in (ours, reference))
    got["fields"] = {name: got["fields"][name] for name in expected["fields"]}
    assert same(got, expected)
    return got


@pytest.mark.parametrize(
    ("source", "env_kwargs"),
    [
        (levels.Cluttered, {}),
        ("own_levels:Cluttered", {"agent_view_size": 3}),
        ("own_levels:Cluttered-v0", {"agent_view_size": 9}),
        (functools.partial(levels.Cluttered, see_through_walls=True), {}),
        (lambda: ImgObsWrapper(FullyObsWrapper(levels.Cluttered())), {}),
        (lambda: gym.make("Cluttered-v0"), {"full_view": True}),
        (ImgObsWrapper(levels.Cluttered()), {"agent_view_size": 5}),
        (levels.Steering, {}),
        ("MiniGrid-DistShift1-v0", {"max_steps": 40}),
    ],
)
def test_random_play_is_that_of_the_class(source, env_kwargs):
    ours, reference = pair(source, 3, **env_kwargs)
    steps = [step_both(ours, reference, int(action)) for action in random_actions(ours, 120)]
    assert any(step["terminated"] | step["truncated"] for step in steps)


@pytest.mark.parametrize(
    "source",
    [
        levels.ShortCorridor,
        *(f"MiniGrid-{name}-v0" for name in ("Unlock", "MemoryS7", "RedBlueDoors-6x6", "LockedRoom")),
        "MiniGrid-ObstructedMaze-1Dlhb-v0",
    ],
)
def test_the_endings_of_minigrids_own_classes_are_kept(source):
    ours, reference = pair(source, 1, **{} if callable(source) else {"max_steps": 500})
    world = gym.make(source).unwrapped if isinstance(source, str) else source()
    planner = Planner(world.width, world.height, 0)
    while (action := planner.act(states_of(ours)[0])) != DONE:
        if (step := step_both(ours, reference, action))["terminated"]:
            break
    assert step["reward"] > 0


def test_a_mission_that_varies_is_part_of_the_observation():
    env = make(levels.Errand, 64)
    assert env.backend == "native" and len(env.reset()["mission"].unique(dim=0)) == 6


def test_the_mission_is_kept_however_few_the_levels_are():
    assert "mission" in make(levels.Errand, env_kwargs={"level_seeds": [5, 6]}).observation_space.spaces


def test_a_mission_that_varies_too_seldom_to_be_kept_is_pointed_out(caplog):
    assert "mission" not in make_reference(levels.RareErrand).observation_space.spaces
    assert "mission of RareErrand seldom varies" in caplog.text


def test_every_episode_has_a_new_level():
    env = make(levels.Cluttered, 16, env_kwargs={"max_steps": 1})
    env.reset()
    seen = set()
    for _ in range(40):
        env.step(torch.full((16,), DONE))
        seen |= {state.tobytes() for state in states_of(env)}
    assert len(seen) == 16 * 40


def test_a_setting_that_a_curriculum_changes_takes_effect(monkeypatch):
    env = make(levels.Adjustable, 4, env_kwargs={"level_seeds": [0, 2]})
    for thing, keys in ((Ball, 0), (Key, 4)):
        monkeypatch.setattr(levels.Adjustable, "thing", thing)
        env.reset()
        assert (kind_of(states_of(env)[:, CELLS : CELLS + 30]) == KEY).sum() == keys


def test_a_later_level_that_the_kernel_cannot_play_stops_the_run(monkeypatch):
    env = make(levels.Adjustable)
    monkeypatch.setattr(levels.Adjustable, "thing", levels.Button)
    with pytest.raises(TrainingError, match=r"Button defines its own toggle\. Use backend=gymnasium"):
        env.reset()
    monkeypatch.setattr(levels.Adjustable, "thing", None)
    with pytest.raises(TrainingError, match=r"failed to lay out a level: TypeError.*own_levels.py"):
        env.reset()


def test_a_generator_that_hangs_is_named(monkeypatch, caplog):
    def wait_to_be_noticed():
        for _ in range(1000):
            if "has not returned" not in caplog.text:
                time.sleep(0.01)

    monkeypatch.setattr(watchdog, "POLL_SECONDS", 0.01)
    with make(levels.Adjustable) as env:
        monkeypatch.setattr(levels.Adjustable, "thing", staticmethod(wait_to_be_noticed))
        monkeypatch.setattr(watchdog, "stop_requested", lambda: True)
        env.reset()
    assert "Adjustable has not returned from _gen_grid" in caplog.text and __file__ in caplog.text


def test_episodes_depend_on_the_seed_alone_and_leave_the_global_generators():
    random.seed(5)
    np.random.seed(5)
    expected = random.random(), np.random.rand()
    random.seed(5)
    np.random.seed(5)
    batches = [make(levels.Cluttered, size, seed=seed) for size, seed in ((2, 0), (5, 0), (2, 1))]
    for env in batches:
        env.reset()
        trajectory(env, torch.full((50, env.num_envs), DONE))
    assert (random.random(), np.random.rand()) == expected
    small, large, other = map(states_of, batches)
    assert np.array_equal(small, large[:2]) and not np.array_equal(small, other)


def test_a_batch_and_single_environments_are_restored_exactly():
    env, other = make(levels.Cluttered, 4), make(levels.Cluttered, 4, seed=1)
    actions, rows = random_actions(env, 100), torch.arange(4)
    env.reset()
    trajectory(env, actions[:7])
    whole, singles = env.state_dict(), env.save_instances(rows)
    expected = trajectory(env, actions)
    other.load_state_dict(whole)
    assert same(trajectory(other, actions), expected)
    other.restore_instances(rows.flip(0), singles, with_rng=True)
    flipped = trajectory(other, actions.flip(1))
    pairs = zip(tree_items(flipped), tree_items(expected), strict=True)
    assert all(torch.equal(got.flip(0), wanted) for (_, got), (_, wanted) in pairs)


def test_a_resumed_run_equals_one_that_was_not_stopped(tmp_path):
    def train(folder, steps):
        config = PPO.Config(rollout_steps=32, minibatch_size=64, final_lr_fraction=1.0)
        agent = PPO(levels.Cluttered, config, num_envs=4, run_dir=tmp_path / folder)
        agent.learn(steps)
        assert agent.env.backend == "native"
        return dict(agent.policy.named_parameters())

    train("stopped", 256)
    assert same(train("stopped", 512), train("whole", 512))


def test_fields_and_pictures_describe_the_level():
    ours, reference = pair(levels.Cluttered, 3)
    random.seed(3)
    np.random.seed(3)
    world = levels.Cluttered()
    world.reset(seed=3)
    fields = ours.current_fields()
    assert tuple(fields["door_position"][0].tolist()) == world.gate.cur_pos
    assert world.grid.get(*fields["goal_position"][0].int().tolist()).type == "goal"
    assert (fields["door_is_locked"], fields["locked_doors"], fields["has_key"]) == (1, 1, 0)
    assert np.array_equal(ours.render(), reference.render())


def test_the_goal_position_is_minus_one_where_there_are_several():
    env = make(levels.TwoGoals, 32)
    env.reset()
    has_two = (kind_of(states_of(env)[:, CELLS : CELLS + 30]) == 8).sum(axis=1) == 2
    assert 0 < has_two.sum() < 32 and "door_position" not in env.fields
    assert np.array_equal((env.current_fields()["goal_position"] == -1).all(dim=1), has_two)


@pytest.mark.gpu
def test_a_gpu_gets_copies_of_the_same_steps():
    on_cpu, on_gpu = (make(levels.Cluttered, 4, device=device) for device in ("cpu", "cuda"))
    on_cpu.reset()
    assert on_gpu.reset()["image"].is_cuda and not on_gpu.capturable
    for actions in random_actions(on_cpu, 45):
        got, expected = record(on_gpu.step(actions.cuda())), record(on_cpu.step(actions))
        for (_, one), (_, other) in zip(tree_items(got), tree_items(expected), strict=True):
            assert one.is_cuda and torch.equal(one.cpu(), other)


def alternating():
    sizes = collections.deque([6] * 50 + [7] * 50)

    def build():
        sizes.rotate()
        return levels.Room(width=sizes[25])

    return build


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (levels.LateBonus, "LateBonus defines its own step"),
        (levels.FlatReward, "FlatReward defines its own _reward"),
        (levels.Blindfolded, "Blindfold defines its own gen_obs"),
        (levels.PatchedInstance, "replaces _reward on the instance"),
        (levels.Shrinking, "defines its own see_through_walls"),
        (levels.RareButton, "Button defines its own toggle"),
        (levels.WithCoin, "Coin is a new kind of object"),
        (levels.SecretPassage, "replaces can_overlap on a wall"),
        (levels.BoxedBall, "ball in a box"),
        (levels.LinkedDoors, "same door object"),
        (levels.LastingDoor, "same door object"),
        (levels.CountsEpisodes, "self.episodes"),
        (levels.CountsInTheClass, "CountsInTheClass.episodes"),
        (levels.CountsInAGlobal, "own_levels.TALLY"),
        (levels.TakesTickets, "own_levels.TICKETS"),
        (levels.RewardsSpeed, "self.step_count of the episode before"),
        (levels.RemembersTheDoor, "self.door of the episode before"),
        (levels.Unseeded, "the same seed"),
        (levels.OneColorForEachCopy, "copies differ in self.color"),
        (levels.VaryingLimit, "max_steps changes"),
        (levels.OpenSide, "edge of the grid"),
        (levels.Masked, "action masks"),
        (levels.Measured, "state_fields"),
        (lambda: PositionBonus(levels.Room()), "wrapped in PositionBonus"),
        (alternating(), "keeps state between episodes or copies"),
        ("MiniGrid-Dynamic-Obstacles-5x5-v0", "DynamicObstaclesEnv defines its own step"),
    ],
)
def test_other_rules_fall_back_with_the_reason(source, reason, caplog):
    with caplog.at_level(logging.INFO, "scoutrl"), make(source) as env:
        assert env.backend == "gymnasium"
        env.reset()
    assert "native backend cannot be used" in caplog.text and reason in caplog.text


def test_a_patch_of_minigrid_itself_is_noticed(monkeypatch):
    monkeypatch.setattr(Lava, "can_overlap", lambda self: False)
    with pytest.raises(ConfigError, match=r"backend=native cannot run .*Lava.can_overlap has been replaced"):
        make(levels.Room, backend="native")


def test_a_difference_that_only_play_reveals_is_noticed(monkeypatch):
    backwards = [np.array(each) for each in ((-1, 0), (0, -1), (1, 0), (0, 1))]
    monkeypatch.setattr("minigrid.minigrid_env.DIR_TO_VEC", backwards)
    with pytest.raises(ConfigError, match="went differently in the kernel"):
        make(levels.Room, backend="native")


def test_an_edited_copy_of_minigrid_is_noticed_where_play_never_gets(monkeypatch):
    code = Lava.can_overlap.__code__
    solid = code.replace(co_consts=tuple(False if each is True else each for each in code.co_consts))
    monkeypatch.setattr(Lava.can_overlap, "__code__", solid)
    with pytest.raises(ConfigError, match="the action forward with a lava ahead went differently"):
        make(levels.Room, backend="native")


def test_the_gymnasium_backend_can_be_asked_for():
    assert make(levels.Room, backend="gymnasium").backend == "gymnasium"


@pytest.mark.parametrize("source", ["MiniGrid-DoorKey-8x8-v0", levels.Cluttered])
def test_level_seeds_name_the_same_levels_on_both_backends(source):
    def seen(backend, seeds):
        env = make(source, 40, backend=backend, env_kwargs={"level_seeds": seeds, "full_view": True})
        return {image.numpy().tobytes() for image in env.reset()["image"]}

    training = seen("native", [0, 3])
    assert len(training) == 3 and training == seen("gymnasium", [0, 3])
    assert training.isdisjoint(seen("native", [3, 6]))


@pytest.mark.parametrize("seeds", [[3, 3], [-1, 4], 200, [0.5, 2], "all"])
def test_wrong_level_seeds_are_refused(seeds):
    with pytest.raises(ConfigError, match=r"level_seeds must be \[start, stop\]"):
        make("MiniGrid-DoorKey-5x5-v0", env_kwargs={"level_seeds": seeds})


def test_level_seeds_need_levels_that_follow_the_seed():
    with pytest.raises(ConfigError, match="gave two different starts"):
        make(levels.Unseeded, env_kwargs={"level_seeds": [0, 8]})


def test_level_seeds_need_copies_that_agree():
    np.random.seed(0)
    with pytest.raises(ConfigError, match="different starts in two copies"):
        make(levels.DrawnOnce, env_kwargs={"level_seeds": [0, 8]})


@pytest.mark.parametrize(
    ("source", "is_one_level"),
    [
        ("MiniGrid-Empty-5x5-v0", True),
        (lambda: levels.IgnoresSeeds(levels.Room()), True),
        (levels.Room, False),
    ],
)
def test_level_seeds_that_all_give_one_level_are_pointed_out(source, is_one_level, caplog):
    make_reference(source, env_kwargs={"level_seeds": [40, 60]}).close()
    assert ("the same level for each of the seeds 40 to 47" in caplog.text) == is_one_level


def test_test_levels_may_not_overlap_those_of_training_in_part():
    training = {"level_seeds": [0, 200]}
    for seeds in ([200, 400], [0, 200], None, "the environment's own"):
        assert level_overlap(training, {"level_seeds": seeds}) is None
    assert "share the seeds 150 to 199" in level_overlap(training, {"level_seeds": [150, 400]})
