import subprocess
import sys

import psutil
import pytest
import torch
from replay_reference import Stream, goal_reward, reached, score
from replay_support import counting, device, make_replay  # noqa: F401

from scoutrl.core.errors import ConfigError
from scoutrl.core.files import load_tensors, save_tensors
from scoutrl.core.replay import Hindsight
from scoutrl.core.transition import Transition
from scoutrl.core.tree import tree_items

# ruff: noqa: F811 (a fixture is imported and then named as an argument)


def blank(steps, obs, action, episode_steps=200):
    ended = torch.arange(1, steps + 1)[:, None] % episode_steps == 0
    obs, action = obs.expand(steps, 1, *obs.shape), action.expand(steps, 1, *action.shape)
    return Transition(
        obs=obs, action=action, reward=ended.float(), next_obs=obs, terminated=ended, truncated=ended
    )


def assert_identical(first, second):
    for (path, one), (_, other) in zip(tree_items(first), tree_items(second), strict=True):
        assert torch.equal(one, other) if isinstance(one, torch.Tensor) else one == other, path


@pytest.mark.parametrize("saved_steps", [0, 4, 40])
@pytest.mark.parametrize(
    "options", [{}, {"n_step": 3, "priority_exponent": 0.6, "hindsight": Hindsight(goal_reward, reached)}]
)
def test_a_restored_buffer_continues_bit_for_bit(device, tmp_path, saved_steps, options):
    def train(replay, rollout):
        replay.add(rollout)
        sample = replay.sample(16, score=score)
        replay.update_priorities(sample.index, sample.reward)
        return vars(sample)

    stream, other = Stream(3, 0.15), Stream(3, 0.5, seed=1).rollout(25)
    original, restored = (make_replay(60, other, device, seed, **options) for seed in (0, 1))
    for _ in range(saved_steps // 4):
        train(original, stream.rollout(4))
    train(restored, other)
    save_tensors(tmp_path / "replay.pt", "test", 1, {"replay": original.state_dict()})
    restored.load_state_dict(load_tensors(tmp_path / "replay.pt", "test", 1)["replay"])
    restored.generator.set_state(original.generator.get_state())
    assert len(restored) == len(original)
    for steps in (1, 3, 9, 12):
        rollout = stream.rollout(steps)
        assert_identical(train(original, rollout), train(restored, rollout))
        assert_identical(original.state_dict(), restored.state_dict())


def test_a_checkpoint_holds_only_the_filled_part_and_copies_none_of_it(device, tmp_path):
    rollout = blank(1000, torch.ones(50), torch.ones(3))
    replay = make_replay(100_000, rollout, device, priority_exponent=1.0)
    replay.add(rollout)
    state = replay.state_dict()
    assert state["ring"]["parts"]["slots['obs']"].data_ptr() == replay._ring.states["obs"].data_ptr()
    save_tensors(tmp_path / "replay.pt", "test", 1, state)
    assert (tmp_path / "replay.pt").stat().st_size < 1.3 * rollout.obs.nbytes


@pytest.mark.parametrize("change", [{"capacity": 11}, {"priority_exponent": 1.0}])
def test_the_state_of_another_kind_of_buffer_is_refused(change):
    state = make_replay(10, counting([0])).state_dict()
    with pytest.raises(ConfigError, match="replay buffer"):
        make_replay(**{"capacity": 10, **change}, rollout=counting([0])).load_state_dict(state)


@pytest.mark.parametrize(
    ("obs", "action", "episode_steps"),
    [
        pytest.param(torch.zeros(4), torch.tensor(0), 12, id="CartPole"),
        pytest.param(torch.zeros(3), torch.zeros(1), 200, id="Pendulum"),
        pytest.param(torch.zeros(11), torch.zeros(3), 10, id="Hopper"),
        pytest.param(torch.zeros(7, 7, 3, dtype=torch.uint8), torch.tensor(0), 10, id="grid"),
    ],
)
def test_memory_is_within_15_percent_of_one_copy_of_the_data(obs, action, episode_steps):
    rollout = blank(30_000, obs, action, episode_steps)
    replay = make_replay(10_000, rollout)
    replay.add(rollout)
    tensors = [leaf for _, leaf in tree_items(vars(replay._ring)) if isinstance(leaf, torch.Tensor)]
    held = sum(
        {each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for each in tensors}.values()
    )
    assert held == pytest.approx(replay.nbytes, abs=100)
    assert len(replay) == 10_000
    assert held <= 1.15 * 10_000 * (obs.nbytes + action.nbytes + 4 + 2)


def resident_share():
    rollout = blank(100, torch.ones(100), torch.ones(3))
    make_replay(100, rollout, priority_exponent=1.0).add(rollout)  # loads the kernels
    before = psutil.Process().memory_info().rss
    replay = make_replay(1_000_000, rollout, priority_exponent=1.0)
    replay.add(rollout)
    replay.load_state_dict(replay.state_dict())
    return (psutil.Process().memory_info().rss - before) / replay.nbytes


def test_untouched_capacity_is_not_resident():
    """In a new process, since an allocator clears whatever memory it reuses from earlier tests."""
    code = f"import runpy, sys; sys.path = {sys.path!r}; "
    code += f"print(runpy.run_path({__file__!r})['resident_share']())"
    assert float(subprocess.check_output([sys.executable, "-c", code])) < 0.1
