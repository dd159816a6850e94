"""What every native environment promises: resets, seeds, saved state, checked input and cached kernels."""

import io

import native_walk
import numpy as np
import pytest
import torch
from native_support import native, native_task, random_actions, same, trajectory

from scoutrl.core.errors import ConfigError, StorageError, TrainingError
from scoutrl.core.tree import tree_items, tree_map
from scoutrl.envs.native import kernels, supports, task_ids
from scoutrl.envs.native.driver import NativeEnv, allocate
from scoutrl.envs.native.rng import member, random_bits

SAMPLE = ["CartPole-v1", "Pendulum-v1", "MiniGrid-DoorKey-5x5-v0", "MiniGrid-MultiRoom-N6-v0"]


def test_the_generator_is_splitmix64():
    rng = np.array([1234567])
    with np.errstate(over="ignore"):
        assert [random_bits(rng) for _ in range(2)] == [6457827717110365317, 3203168211198807973]
        assert {member(rng, 0b101100) for _ in range(50)} == {2, 3, 5}


@pytest.mark.parametrize("env_id", SAMPLE)
def test_finished_environments_restart_and_report_their_true_successor(env_id):
    short, long = native(env_id, 4, max_episode_steps=3), native(env_id, 4)
    short.reset(), long.reset()
    for count, actions in enumerate(random_actions(short, 3), 1):
        cut, whole = short.step(actions), long.step(actions)
        assert cut.truncated.tolist() == [count == 3] * 4
        assert same(cut.final_obs, whole.obs) and same(whole.final_obs, whole.obs)
        assert same(dict(cut.fields), dict(long.current_fields()))
    assert cut.fields["step_count"].tolist() == [3] * 4
    assert same(cut.obs, long.reset()) and not same(cut.obs, cut.final_obs)
    assert same(dict(short.current_fields()), dict(long.current_fields()))


def test_only_finished_rows_restart():
    env = NativeEnv(native_walk.WALK, num_envs=2)
    env.reset()
    while not (result := env.step(torch.tensor([1, -1]))).terminated.any():
        assert not result.reward.any()
    before, after = result.fields["position"], env.current_fields()["position"]
    assert result.reward.tolist() == [1, 0]
    assert before[0] >= 5 and after[0] == 0 and before[1] == after[1] < 0
    assert result.final_obs["more"][1].tolist() == [1, -1] and result.obs["more"][1].tolist() == [0, -1]
    assert env.observation_space.contains(tree_map(lambda leaf: leaf[0].numpy()[()], result.final_obs))


@pytest.mark.parametrize("env_id", SAMPLE)
def test_seeds(env_id):
    def run(env, seed=None):
        env.reset(seed)
        return trajectory(env, random_actions(env, 12))

    def build(seed):
        return native(env_id, 8, seed, max_episode_steps=5)

    env = build(1)
    first = run(env)
    assert same(first, run(build(1))) and same(first, run(build(2), seed=1))
    assert not same(first, run(env)) and not same(first, run(build(2)))
    assert same(first, run(env, seed=np.random.SeedSequence(1)))


def test_an_instance_does_not_depend_on_the_batch_size_or_share_a_neighbouring_seeds_stream():
    many = native("CartPole-v1", 64).reset()
    assert torch.equal(native("CartPole-v1", 3).reset(), many[:3])
    assert len(torch.cat([many, native("CartPole-v1", 64, seed=1).reset()]).unique(dim=0)) == 128


@pytest.mark.parametrize("env_id", SAMPLE)
def test_a_saved_state_resumes_bit_for_bit(env_id):
    env, other = native(env_id, 8, max_episode_steps=9), native(env_id, 8, seed=5, max_episode_steps=9)
    actions = random_actions(env, 40)
    env.reset()
    obs = trajectory(env, actions[:13])[-1]["obs"]
    saved, file = env.state_dict(), io.BytesIO()
    expected = trajectory(env, actions[13:])
    torch.save(saved, file)
    assert same(other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True)), obs)
    assert same(trajectory(other, actions[13:]), expected)


def test_the_state_of_another_environment_is_refused():
    env = native("MountainCar-v0", 2)
    env.reset()
    with pytest.raises(StorageError, match="num_envs=3"):
        native("MountainCar-v0", 3).load_state_dict(env.state_dict())
    with pytest.raises(StorageError, match="not that of a native MountainCarContinuous-v0"):
        native("MountainCarContinuous-v0", 2).load_state_dict(env.state_dict())


def test_results_do_not_depend_on_the_thread_count(torch_threads):
    runs = []
    for threads in (1, 2):
        torch_threads(threads)
        env = NativeEnv(native_walk.WALK, num_envs=2 * kernels.ROWS_PER_THREAD + 1)
        env.reset()
        runs.append(trajectory(env, random_actions(env, 15) - 1))
    assert same(*runs)


@pytest.mark.parametrize(
    ("env_id", "variants"),
    [
        (
            "CartPole-v1",
            [
                torch.tensor([1, 0]),
                torch.tensor([[1], [0]], dtype=torch.uint8),
                torch.tensor([True, False]),
                torch.tensor([1.0, 0.0], requires_grad=True),
                torch.tensor([[1, 7], [0, 7]])[:, 0],
                np.array([0, 1], np.int32)[::-1],
                [1, 0],
            ],
        ),
        ("Pendulum-v1", [torch.tensor([[1.0], [-2.0]]), torch.tensor([1, -2]), np.array([[1.0], [-9.0]])]),
    ],
)
def test_actions_come_in_any_sensible_form(env_id, variants):
    env, results = native(env_id, 2), []
    for actions in variants:
        env.reset(0)
        results.append(env.step(actions).obs.clone())
    assert all(torch.equal(result, results[0]) for result in results)


@pytest.mark.parametrize("shape", [(), (1,), (3,), (1, 2), (2, 2), (2, 1, 1)])
def test_actions_of_the_wrong_shape_are_refused(shape):
    env = native("CartPole-v1", 2)
    env.reset()
    with pytest.raises(ConfigError, match=r"takes actions of shape \(2,\)"):
        env.step(torch.zeros(shape))


@pytest.mark.parametrize("wrong", [-1, 2, 2**40, 0.5, float("nan")])
def test_an_action_outside_the_space_is_refused_and_changes_nothing(wrong):
    env = native("CartPole-v1", 3)
    env.reset()
    before = env.state_dict()["state"]
    with pytest.raises(TrainingError, match=f"from 0 to 1, got {wrong}"):
        env.step(torch.tensor([0, wrong, 1]))
    assert torch.equal(env.state_dict()["state"], before)


def test_calls_out_of_order_and_bad_arguments():
    env = native("CartPole-v1")
    for call in (lambda: env.step(torch.zeros(1)), env.current_fields, env.render, env.state_dict):
        with pytest.raises(TrainingError, match=r"Call reset\(\)"):
            call()
    env.reset()
    with pytest.raises(ConfigError, match="index must be from 0 to 0"):
        env.render(1)
    with pytest.raises(ConfigError, match="num_envs"):
        native("CartPole-v1", 0)
    with pytest.raises(ConfigError, match="Did you mean CartPole-v1"):
        native("Cartpole-v1")


@pytest.mark.parametrize(
    ("env_id", "env_kwargs", "reason"),
    [
        ("Acrobot-v1", {}, "no native version"),
        ("CartPole-v1", {"g": 3.0}, "not g"),
        ("Pendulum-v1", {"g": "moon"}, "finite number"),
        ("Pendulum-v1", {"max_episode_steps": 0}, "at least 1"),
        ("MiniGrid-Empty-5x5-v0", {"agent_view_size": 5}, "not agent_view_size"),
        ("MiniGrid-Empty-5x5-v0", {"max_steps": 2.5}, "whole number"),
    ],
)
def test_what_is_not_implemented_has_a_reason(env_id, env_kwargs, reason):
    assert reason in supports(env_id, env_kwargs)


def test_fields_have_static_shapes_and_read_nothing_back():
    for env_id in task_ids():
        task = native_task(env_id)
        state = allocate(task, 3, "meta")[0].state
        for name, field in task.fields.items():
            assert field.read(state).shape == (3, *field.shape), (env_id, name)


@pytest.mark.parametrize("env_id", SAMPLE)
def test_dtypes(env_id):
    env = native(env_id, 3)
    env.reset()
    result = env.step(random_actions(env, 1)[0])
    assert (result.terminated.dtype, result.truncated.dtype) == (torch.bool, torch.bool)
    values = (result.reward, dict(result.fields), dict(env.current_fields()))
    assert {value.dtype for _, value in tree_items(values)} == {torch.float32}
