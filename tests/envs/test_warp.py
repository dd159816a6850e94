"""The Warp backend against the threaded one, which follows Gymnasium exactly."""

import copy
import importlib.util
import runpy
from pathlib import Path

import pytest
import torch
from mujoco_support import Full
from torch.utils._python_dispatch import TorchDispatchMode

from scoutrl.algos import PPO
from scoutrl.core import ConfigError, TrainingError
from scoutrl.core.graphs import Graphed
from scoutrl.envs.mujoco import make_mujoco, make_warp

needs_warp = pytest.mark.skipif(not importlib.util.find_spec("mujoco_warp"), reason="needs the warp extra")
Reach = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "own_robot.py"))["Reach"]


def build(maker, task, device="cpu", seed=0, **env_kwargs):
    return maker(task, num_envs=3, seed=seed, device=torch.device(device), env_kwargs=env_kwargs)


def random_actions(env, steps):
    draws = torch.rand(steps, 3, *env.action_space.shape, generator=torch.Generator().manual_seed(0))
    return (2 * draws - 1).to(env.device)


def snapshot(env, step):
    values = {name: getattr(step, name) for name in ("obs", "final_obs", "reward", "terminated", "truncated")}
    values |= {f"{name} before the reset": value for name, value in step.fields.items()}
    values |= {f"{name} after the reset": value for name, value in env.current_fields().items()}
    return copy.deepcopy(values)


def stagger(env):
    """Make the episodes reach their time limit at different steps."""
    state = env.state_dict()
    state["episode_steps"] += torch.tensor([0, 3, 7])
    env.load_state_dict(state)


def assert_same_episodes(ours, theirs, tolerance):
    close = {"atol": tolerance, "rtol": tolerance, "check_device": False}
    assert (ours.observation_space, ours.fields) == (theirs.observation_space, theirs.fields)
    torch.testing.assert_close(ours.reset(), theirs.reset(), **close)
    stagger(ours)
    stagger(theirs)
    single_resets = 0
    for actions in random_actions(theirs, 24):
        step = ours.step(actions)
        torch.testing.assert_close(snapshot(ours, step), snapshot(theirs, theirs.step(actions)), **close)
        single_resets += int((step.terminated | step.truncated).sum() == 1)
    assert single_resets >= 3


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r'pip install "\.\[warp\]"'):
        build(make_warp, "Hopper-v5")


@needs_warp
@pytest.mark.parametrize(("task", "tolerance"), [("Hopper-v5", 1e-4), ("Ant-v5", 3e-3), (Reach, 1e-4)])
def test_matches_mujoco_through_resets_of_single_worlds(task, tolerance):
    ours, theirs = (build(maker, task, max_episode_steps=15) for maker in (make_warp, make_mujoco))
    assert_same_episodes(ours, theirs, tolerance)


class SmoothReach(Reach):
    def reward(self, s):
        return 1e-2 * (s.qvel - 2 * s.previous.qvel + s.previous.previous.qvel).sum(1)


@needs_warp
def test_states_before_the_previous_one_match_mujoco_and_are_saved():
    ours, theirs = (build(maker, SmoothReach, max_episode_steps=15) for maker in (make_warp, make_mujoco))
    assert_same_episodes(ours, theirs, 1e-4)
    state = ours.state_dict()
    ours.reset()
    ours.load_state_dict(state)
    assert torch.equal(ours.state.previous.previous.rows, state["earlier"][0])


@needs_warp
def test_resumes_bit_for_bit_on_a_cpu():
    env, resumed = (build(make_warp, "Ant-v5", seed=seed, max_episode_steps=12) for seed in (0, 1))
    actions = random_actions(env, 14)
    env.reset()
    for action in actions[:10]:
        obs = env.step(action).obs
    assert torch.equal(resumed.load_state_dict(env.state_dict()), obs)
    for action in actions[10:]:
        expected = snapshot(env, env.step(action))
        torch.testing.assert_close(snapshot(resumed, resumed.step(action)), expected, atol=0, rtol=0)


@needs_warp
def test_hooks_and_randomised_physics_match_mujoco_and_resume():
    ours, theirs = build(make_warp, Full), build(make_mujoco, Full)
    ours.reset()
    theirs.reset()
    actions = random_actions(ours, 30)
    for action in actions[:20]:
        mine, reference = (snapshot(env, env.step(action)) for env in (ours, theirs))
        torch.testing.assert_close(mine, reference, atol=2e-3, rtol=2e-3)
    metrics = theirs.take_metrics()
    assert ours.take_metrics() == pytest.approx(metrics, abs=1e-4) and metrics["curriculum/wind"] > 0

    state, one = ours.state_dict(), ours.save_instances(torch.tensor([0]))
    expected = [snapshot(ours, ours.step(action)) for action in actions[20:]]
    ours.load_state_dict(state)
    resumed = [snapshot(ours, ours.step(action)) for action in actions[20:]]
    torch.testing.assert_close(resumed, expected, atol=0, rtol=0)
    ours.restore_instances(torch.tensor([2]), one, with_rng=True)
    assert ours.step(actions[20].flip(0)).fields["x_speed"][2] == expected[0]["x_speed before the reset"][0]


@needs_warp
def test_faults_are_named():
    env, actions = build(make_warp, "Hopper-v5"), torch.zeros(3, 3)
    env.reset()
    actions[2, 0] = torch.nan
    with pytest.raises(TrainingError, match="environment 2: the action"):
        env.step(actions)
    env.reset()
    assert env.step(torch.zeros(3, 3)).reward.isfinite().all()

    state = env.state_dict()
    state["physics"][1, 1 + env.model.nq :][: env.model.nv] = 1e11  # the velocities follow time and qpos
    env.load_state_dict(state)
    with pytest.raises(TrainingError, match="environment 1: the simulation diverged"):
        env.step(torch.zeros(3, 3))

    cramped = build(make_warp, "Hopper-v5", max_constraints=1)
    cramped.reset()
    with pytest.raises(TrainingError, match="max_constraints"):
        for _ in range(30):
            cramped.step(torch.zeros(3, 3))


class RecordOperators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.add(operator.overloadpacket.__name__)
        return operator(*args, **(kwargs or {}))


@needs_warp
@pytest.mark.parametrize("task", ["Hopper-v5", "Ant-v5", Reach, Full])
def test_a_step_neither_reads_nor_uploads_values(task, monkeypatch):
    env = build(make_warp, task)
    env.reset()
    actions = random_actions(env, 1)[0]
    monkeypatch.setattr(env, "check", lambda: None)  # which a capture skips
    with RecordOperators() as recorded:
        snapshot(env, env.step(actions))
    assert "where" in recorded.names
    assert not recorded.names & {"_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "equal"}


@needs_warp
@pytest.mark.gpu(only="real")
@pytest.mark.parametrize(("task", "tolerance"), [("Hopper-v5", 1e-3), ("Ant-v5", 1e-2)])
def test_cuda_matches_the_cpu(task, tolerance):
    ours = build(make_warp, task, "cuda", max_episode_steps=15)
    assert_same_episodes(ours, build(make_mujoco, task, max_episode_steps=15), tolerance)


@needs_warp
def test_an_agents_cuda_graphs_setting_reaches_the_backends_own_graph():
    env = build(make_warp, "Hopper-v5")
    env.capturable = True  # as on a GPU
    for cuda_graphs in (True, False):
        PPO(env, PPO.Config(rollout_steps=1, cuda_graphs=cuda_graphs))
        assert env._replay.enabled == cuda_graphs


@needs_warp
@pytest.mark.gpu(only="real")
def test_a_callers_graph_matches_eager_steps():
    graphed, eager = (build(make_warp, "Hopper-v5", "cuda", max_episode_steps=5) for _ in range(2))
    eager.allow_graphs(False)
    assert graphed.capturable
    graphed.reset()
    eager.reset()
    actions = torch.zeros(2, 3, 3, device="cuda")

    def two_steps(env):
        return [snapshot(env, env.step(action)) for action in actions]

    replay = Graphed(lambda: two_steps(graphed), graphed.device)
    for pair in random_actions(eager, 16).split(2):
        actions.copy_(pair)
        torch.testing.assert_close(replay(), two_steps(eager), atol=1e-4, rtol=1e-4)


@pytest.mark.gpu
def test_the_threaded_backend_delivers_to_cuda():
    ours = build(make_mujoco, "Hopper-v5", "cuda", max_episode_steps=15)
    assert ours.reset(0).is_cuda and not ours.capturable
    ours = build(make_mujoco, "Hopper-v5", "cuda", max_episode_steps=15)
    assert_same_episodes(ours, build(make_mujoco, "Hopper-v5", max_episode_steps=15), 0)
