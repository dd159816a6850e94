import numpy as np
import pytest
import torch
from replay_support import by_index, counting, device, frequencies, make_replay  # noqa: F401

from scoutrl.core.replay import buffer

# ruff: noqa: F811 (a fixture is imported and then named as an argument)


def prioritised(device, errors, capacity=100, exponent=1.0):
    rollout = counting([0] * len(errors))
    replay = make_replay(capacity, rollout, device, priority_exponent=exponent)
    replay.add(rollout)
    update(replay, range(len(errors)), errors)
    return replay


def update(replay, index, errors):
    index, errors = torch.tensor(index), torch.tensor(errors, dtype=torch.float32)
    replay.update_priorities(index.to(replay.device), errors.to(replay.device))


def assert_proportional(replay, priorities):
    expected = torch.tensor(priorities) / sum(priorities)
    seen = frequencies(replay, len(priorities), batches=3)
    torch.testing.assert_close(seen, expected, atol=2e-3, rtol=0)
    assert not seen[expected == 0].any()


@pytest.mark.parametrize("size", [1, 31, 32, 33, 1023, 1024, 1025, 40_000])
def test_the_sum_tree_matches_a_running_sum(device, size):
    tree, random = buffer._implementation(device)[1](size, device), np.random.default_rng(size)
    masses = np.zeros(size, np.float32)
    for _ in range(4):
        positions = random.permutation(size)[: size // 2 + 1]
        # Whole numbers, so that sums are exact and a search can land on a boundary.
        masses[positions] = random.integers(0, 4, len(positions))
        tree.set(torch.tensor(positions, device=device), torch.tensor(masses[positions], device=device))
        sums = np.cumsum([0, *masses.tolist()])
        places = np.append(random.integers(0, size, 50), size)
        assert tree.mass_before(torch.tensor(places, device=device)).tolist() == sums[places].tolist()
        points = np.floor(random.random(200) * sums[-1] * 2) / 2
        if sums[-1]:
            found = tree.find(torch.tensor(points, device=device))
            assert found.tolist() == np.searchsorted(sums[1:], points, side="right").tolist()
    assert 0 <= tree.find(torch.tensor([sums[-1]], device=device)) < len(tree.leaves)


def test_draws_follow_the_errors_raised_to_the_exponent(device):
    assert_proportional(prioritised(device, [1, -4, 9, 16], exponent=0.5), [1, 2, 3, 4])


@pytest.mark.parametrize("as_tensor", [False, True])
def test_importance_weights_undo_the_priorities(device, as_tensor):
    exponent = torch.tensor(0.5, device=device) if as_tensor else 0.5
    sample = prioritised(device, [1, 4, 16]).sample(100, importance_exponent=exponent)
    assert [weight for (weight,) in by_index(sample, "weight")] == pytest.approx([1, 0.5, 0.25], rel=1e-5)


def test_new_transitions_get_the_largest_priority_so_far(device):
    replay = prioritised(device, [1, 5])
    update(replay, [1], [2])
    replay.add(counting([0], start=2))
    assert_proportional(replay, [1, 2, 5])


def test_a_transition_drawn_twice_gets_its_larger_error(device):
    replay = prioritised(device, [9, 1])
    update(replay, [0, 0, 0], [2, 3, 1])
    assert_proportional(replay, [3, 1])


def test_an_update_for_a_dropped_transition_leaves_its_slots_new_owner_alone(device):
    replay = prioritised(device, [1, 1, 1], capacity=3)
    replay.add(counting([0, 0], start=3))
    update(replay, [0, 2], [50, 2])
    assert_proportional(replay, [0, 0, 2, 1, 1])


def test_huge_and_non_finite_errors_leave_no_trace_once_replaced(device):
    replay = prioritised(device, [1] * 40)
    update(replay, [0, 1, 35], [float("nan"), float("inf"), 1e30])
    assert replay.sample(10).weight.isfinite().all()
    update(replay, [0, 1, 35], [1, 1, 1])
    assert_proportional(replay, [1] * 40)


def test_zero_errors_can_still_be_drawn(device):
    assert_proportional(prioritised(device, [0, 0], exponent=10.0), [1, 1])


def test_errors_of_another_shape_are_refused():
    with pytest.raises(ValueError, match=r"shape \(2, 1\)"):
        update(prioritised("cpu", [1, 1]), [0, 1], [[1], [1]])
