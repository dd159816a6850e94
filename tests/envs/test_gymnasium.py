import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gym_toys import Counter, Declaring, Faulty, Goals, Sampler
from gymnasium import spaces
from minigrid import wrappers

from scoutrl.core.env import Field
from scoutrl.core.errors import ConfigError, TrainingError
from scoutrl.core.spaces import GridCodes, observation_leaves
from scoutrl.core.tree import tree_items, tree_map
from scoutrl.envs import make, make_reference
from scoutrl.envs.batches import small_seeds

NESTED = spaces.Dict(
    a=spaces.Dict(b=spaces.Box(0, 255, (2, 3), np.uint8), wide=spaces.Box(0, 60_000, (2,), np.uint16)),
    c=spaces.Tuple((spaces.Discrete(3, start=5), spaces.Box(-1, 1, (), np.float64))),
    d=spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[-1, 0], [0, 7]]),
    e=spaces.MultiBinary(4),
)


def zeros(count):
    return torch.zeros(count, dtype=torch.int64)


def test_no_transition_spans_a_reset():
    env = make(Counter, 2)
    assert env.reset().tolist() == [[0], [0]]
    seen = []
    for time in range(6):  # the first has episodes of 2 steps, the second of 3
        step = env.step(torch.tensor([time % 2, 0]))
        seen.append([step.final_obs[:, 0].tolist(), step.obs[:, 0].tolist(), step.terminated.tolist()])
        assert step.reward.tolist() == [1, 1] and step.reward.dtype == torch.float32
    final, following, ended = np.array(seen).transpose(1, 2, 0).tolist()
    assert final == [[1, 2, 1, 2, 1, 2], [1, 2, 3, 1, 2, 3]]
    assert following == [[1, 0, 1, 0, 1, 0], [1, 2, 0, 1, 2, 0]]
    assert ended == [[0, 1, 0, 1, 0, 1], [0, 0, 1, 0, 0, 1]]


@pytest.mark.parametrize(
    ("ending", "flags"),
    [("terminated", (True, False)), ("truncated", (False, True)), ("both", (True, False))],
)
def test_termination_beats_truncation(ending, flags):
    env = make(Counter, env_kwargs={"length": 1, "ending": ending})
    env.reset()
    step = env.step(zeros(1))
    assert (step.terminated.item(), step.truncated.item()) == flags
    assert step.final_obs.item() == 1


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1"])
def test_steps_equal_the_plain_environment(env_id):
    env = make(env_id, 2, seed=4, backend="gymnasium")
    plain = gym.make(env_id)

    def second(tree):
        return np.array([leaf[1].numpy() for _, leaf in tree_items(tree)]).ravel().tolist()

    assert second(env.reset()) == np.ravel(plain.reset(seed=small_seeds(4, 2)[1])[0]).tolist()
    for _ in range(40):
        step = env.step(zeros(2))
        observation, reward, terminated, _, _ = plain.step(0)
        assert second(step.final_obs) == np.ravel(observation).tolist()
        assert (step.reward[1], step.terminated[1]) == (reward, terminated)
        assert second(step.obs) == np.ravel(plain.reset()[0] if terminated else observation).tolist()


def test_nested_observations_keep_their_tree_dtypes_and_raw_values():
    env = make(functools.partial(Sampler, NESTED), 3)
    observation = env.reset()
    expected = Sampler(NESTED).reset(seed=small_seeds(0, 3)[2])[0]
    tree_map(lambda ours, theirs: np.testing.assert_array_equal(ours[2], theirs), observation, expected)
    assert tree_map(lambda leaf: leaf.dtype, observation) == {
        "a": {"b": torch.uint8, "wide": torch.int32},
        "c": (torch.int64, torch.float64),
        "d": torch.int64,
        "e": torch.int8,
    }
    assert observation["c"][0].min() >= 5
    assert list(env.fields) == ["a_b", "a_wide", "c_0", "c_1", "d", "e", "seed"]
    assert env.current_fields()["a_b"].dtype == torch.float32


@pytest.mark.parametrize(
    ("space", "action"),
    [
        (spaces.Discrete(3, start=-1), -1),
        (spaces.Box(-0.1, 0.1, (2,), np.float64), [0.1, -0.1]),
        (spaces.Box(-2, 2, (), np.float32), 1.5),
        (spaces.Box(0, 9, (2, 1), np.int32), [[3.0], [4.0]]),
        (spaces.MultiDiscrete([2, 3], dtype=np.int32, start=[4, 0]), [5, 2]),
        (spaces.MultiBinary(3), [1.0, 0.0, 1.0]),
    ],
)
def test_actions_arrive_as_their_space_holds_them(space, action):
    env = make(lambda: Sampler(action_space=space), 2)
    env.reset()
    assert env.step(torch.tensor([action, action])).reward.tolist() == [np.sum(action)] * 2


def test_actions_of_the_wrong_shape_are_refused():
    env = make(Counter, 2)
    with pytest.raises(TrainingError, match=r"reset\(\)"):
        env.step(zeros(2))
    env.reset()
    with pytest.raises(ConfigError, match=r"shape \(2,\), got \(1,\)"):
        env.step(zeros(1))


def test_unsupported_spaces_are_refused():
    text = spaces.Dict(a=spaces.Tuple((spaces.Discrete(2), spaces.Sequence(spaces.Discrete(2)))))
    with pytest.raises(ConfigError, match=r"observation\['a'\]\[1\] is a Sequence"):
        make(lambda: Sampler(text))
    with pytest.raises(ConfigError, match="action space is a Tuple"):
        make(lambda: Sampler(action_space=spaces.Tuple((spaces.Discrete(2),))))


def test_seeds_repeat_carry_on_and_are_not_shared_between_runs():
    def seeds(env, seed=None):
        env.reset(seed)
        return env.current_fields()["seed"].tolist()

    env = make(Sampler, 8, seed=0)
    first = seeds(env)
    assert seeds(env) == [-1] * 8
    assert seeds(env, 0) == first
    assert len(set(first + seeds(make(Sampler, 8, seed=1)))) == 16


def test_fields_from_info_are_taken_before_the_reset():
    env = make(Counter, 2)
    assert {name: field.shape for name, field in env.fields.items()} == {
        "obs": (1,),
        "count": (),
        "pair": (2,),
        "success": (),
    }
    env.reset()
    assert env.current_fields()["pair"].tolist() == [[0, 0], [0, 0]]
    env.step(torch.tensor([0, 1]))
    env.step(zeros(2))
    fields = env.step(zeros(2)).fields
    assert fields["obs"].tolist() == [[3], [2]]
    assert fields["pair"].tolist() == [[3, -3], [2, -2]]
    assert fields["success"].tolist() == [1, 0]
    assert env.current_fields()["count"].tolist() == [0, 2]
    assert {value.dtype for value in fields.values()} == {torch.float32}


def test_declared_fields_are_read_lazily_and_before_the_reset():
    declared = {"doubled": Field("Twice the count"), "live": "The count", "reads": "Calls so far"}
    env = make(lambda: gym.wrappers.TimeLimit(Declaring(declared), 9))
    assert (env.fields["doubled"], env.fields["live"]) == (declared["doubled"], Field("The count", (1,)))
    assert env.max_episode_steps == 9
    env.reset()
    for _ in range(3):
        fields = env.step(zeros(1)).fields
    assert [fields[name].item() for name in declared] == [6, 3, 1]
    assert env.current_fields()["doubled"].item() == 0


@pytest.mark.parametrize(
    ("declared", "message"), [({"absent": "?"}, "no number"), ({"live": Field("?", (2,))}, r"shape \(2,\)")]
)
def test_wrong_declarations_are_refused(declared, message):
    with pytest.raises(ConfigError, match=message):
        make(lambda: Declaring(declared))


def test_success_that_appears_too_late_is_reported(caplog):
    class Patient(Counter):
        def step(self, action):
            return super().step(0)

    env = make(Patient, env_kwargs={"length": 250})
    env.reset()
    for _ in range(250):
        env.step(zeros(1))
    assert "success" not in env.fields and "info of reset" in caplog.text


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"environment 1\) failed in step: KeyError: 'no such gear' \(.*gym_toys.py:\d+\)"),
        ("scalar", r"observation has shape \(\), but its observation_space says shape \(1,\)"),
        ("long", r"has shape \(2,\)"),
        ("none", "observation is None"),
        ("reward", "reward must be one number"),
    ],
)
def test_faults_name_their_cause(fault, message):
    env = make(Faulty, 2, env_kwargs={"fault": fault})
    env.reset()
    with pytest.raises(TrainingError, match=message):
        env.step(torch.tensor([0, 777]))
    with pytest.raises(TrainingError, match="closed"):
        env.step(zeros(2))


@pytest.mark.parametrize(
    ("observation", "message"), [({"x": 4}, "gave 4 for"), ({"x": 8}, "gave 8 for"), ({}, "is missing")]
)
def test_observations_outside_their_space_are_reported(observation, message):
    class Liar(Sampler):
        def observe(self):
            return observation

    with pytest.raises(TrainingError, match=message):
        make(lambda: Liar(spaces.Dict(x=spaces.Discrete(3, start=5)))).reset()


def test_the_old_gym_api_is_explained():
    class NoSeed(Counter):
        def reset(self):
            return self.array

    class NoInfo(Counter):
        def reset(self, **kwargs):
            return self.array

    class FourValues(Counter):
        def step(self, action):
            return self.array, 0.0, False, {}

    for creator in (NoSeed, NoInfo, FourValues, lambda: gym.wrappers.TimeLimit(FourValues(), 5)):
        with pytest.raises(ConfigError, match="old Gym API"):
            make(creator)


@pytest.mark.parametrize("style", ["batched", "single", "misleading"])
def test_goals_are_judged_row_by_row(style):
    env = make(Goals, env_kwargs={"style": style})
    assert env.goal_conditioned and not make(Counter).goal_conditioned
    for count in (2, 1, 5, 2, 7, 0):
        achieved, desired = torch.rand(2, count, 2, generator=torch.Generator().manual_seed(count))
        torch.testing.assert_close(env.compute_reward(achieved, desired), -(achieved - desired).abs().sum(1))
        assert env.compute_terminated(achieved, desired).tolist() == [False] * count


def test_point_maze_judges_goals_like_its_own_step():
    pytest.importorskip("gymnasium_robotics")
    with make("PointMaze_UMaze-v3", 3, env_kwargs={"continuing_task": False}) as env:
        env.reset()
        step = env.step(torch.zeros(3, 2))
        achieved, desired = step.final_obs["achieved_goal"], step.final_obs["desired_goal"].clone()
        assert torch.equal(env.compute_reward(achieved, desired), step.reward)
        desired[1] = achieved[1]
        for _ in range(2):  # its compute_terminated would take one norm over the whole batch
            assert env.compute_reward(achieved, desired).tolist() == [0, 1, 0]
            assert env.compute_terminated(achieved, desired).tolist() == [False, True, False]
        assert step.fields["success"].tolist() == [0, 0, 0] and env.max_episode_steps == 300


def test_minigrid_has_the_spaces_of_the_native_backend_and_a_pose():
    env = make("MiniGrid-Empty-5x5-v0", backend="gymnasium")
    native = make("MiniGrid-Empty-5x5-v0", backend="native")
    assert observation_leaves(env.observation_space) == observation_leaves(native.observation_space)
    assert set(env.reset()) == {"image", "direction"}
    assert (env.max_episode_steps, env.render_fps) == (100, 10)
    for action in (2, 2, 1, 2, 2):
        step = env.step(torch.tensor([action]))
    assert step.terminated.item()
    assert step.fields["agent_position"].tolist() == [[3, 3]] and step.fields["agent_direction"].item() == 1
    assert env.current_fields()["agent_position"].tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("wrap", "sizes"),
    [
        (wrappers.ImgObsWrapper, (11, 6, 3)),
        (lambda env: wrappers.ViewSizeWrapper(env, 5), (11, 6, 3)),
        (wrappers.FullyObsWrapper, (11, 6, 4)),
        (lambda env: wrappers.ImgObsWrapper(wrappers.FullyObsWrapper(env)), (11, 6, 4)),
        (lambda env: wrappers.RGBImgPartialObsWrapper(env, tile_size=1), None),  # the shape of the codes
        (lambda env: wrappers.ImgObsWrapper(wrappers.RGBImgObsWrapper(env)), None),
        (wrappers.OneHotPartialObsWrapper, None),
    ],
)
def test_only_symbolic_views_are_grid_codes(wrap, sizes):
    space = make(lambda: wrap(gym.make("MiniGrid-DoorKey-5x5-v0"))).observation_space
    image = space["image"] if isinstance(space, spaces.Dict) else space
    assert (image.sizes if isinstance(image, GridCodes) else None) == sizes


@pytest.mark.parametrize("env_id", ["CartPole-v1", "MiniGrid-Empty-Random-6x6-v0"])
def test_rendering_needs_no_render_mode(env_id):
    env, prepared = make(env_id, 2, backend="gymnasium"), make_reference(env_id, 2, render=True)
    env.reset(), prepared.reset()
    frame = env.render(1)
    assert frame.dtype == np.uint8 and frame.shape[2] == 3
    assert np.array_equal(frame, prepared.render(1)) and not np.array_equal(frame, env.render(0))
    assert prepared.env_kwargs == {}


def test_an_environment_that_cannot_draw_says_so_and_runs_on():
    env = make_reference(Counter, render=True)
    env.reset()
    with pytest.raises(ConfigError, match="cannot draw"):
        env.render()
    assert env.step(zeros(1)).reward.item() == 1


@pytest.mark.gpu
def test_results_arrive_on_the_gpu():
    on_cpu, on_gpu = (make(lambda: Sampler(NESTED), 3, device=device) for device in ("cpu", "cuda"))
    on_cpu.reset(), on_gpu.reset()
    expected, step = on_cpu.step(zeros(3)), on_gpu.step(zeros(3).cuda())
    assert step.reward.is_cuda and step.fields["seed"].is_cuda
    torch.testing.assert_close(tree_map(torch.Tensor.cpu, step.obs), expected.obs)
