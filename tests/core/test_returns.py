import numpy as np
import pytest
import torch

from scoutrl.core.nn.moments import Normalizer, RewardScale, RunningMoments
from scoutrl.core.rollout.returns import RewardScaler, discounted_sums, generalized_advantages


def column(*values):
    return torch.tensor(values).unsqueeze(1)


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        # With gamma = lambda = 0.5 the one-step errors are 1 + 1 - 1, 2 + 5 - 2 and 3 + 2 - 3.
        (False, False, [1 + 0.25 * 5.5, 5 + 0.25 * 2, 2]),
        (False, True, [1 + 0.25 * 5, 5, 2]),
        (True, False, [1, 0, 2]),
        (True, True, [1, 0, 2]),
    ],
)
def test_advantages_by_hand(terminated, truncated, expected):
    advantages = generalized_advantages(
        column(1.0, 2.0, 3.0),
        column(1.0, 2.0, 3.0),
        column(2.0, 10.0, 4.0),
        terminated=column(False, terminated, False),
        truncated=column(False, truncated, False),
        gamma=0.5,
        gae_lambda=0.5,
    )
    assert advantages.flatten().tolist() == expected


def test_values_of_another_rank_are_refused():
    flags = torch.zeros(2, 2, dtype=torch.bool)
    rewards, values = torch.zeros(2, 2), torch.zeros(2, 2, 1)
    with pytest.raises(ValueError, match="shape"):
        generalized_advantages(
            rewards, values, values, terminated=flags, truncated=flags, gamma=1, gae_lambda=1
        )


@pytest.mark.gpu
@pytest.mark.parametrize("reverse", [False, True])
def test_sums_on_a_gpu_equal_the_kernel(reverse):
    inputs = [
        torch.rand(shape, generator=torch.Generator().manual_seed(0)) for shape in ((9, 5), (9, 5), (5,))
    ]
    on_gpu = discounted_sums(*(tensor.cuda() for tensor in inputs), reverse=reverse)
    torch.testing.assert_close(on_gpu.cpu(), discounted_sums(*inputs, reverse=reverse))


def test_reward_scale_follows_each_environment_through_time():
    scaler = RewardScaler(num_envs=2, gamma=0.5)
    scaler(torch.tensor([[1.0, 8.0], [2.0, -4.0]]), torch.tensor([[False, True], [False, False]]))
    scaled = scaler(torch.tensor([[3.0, 0.0]]), torch.tensor([[False, False]]))
    returns = [1, 2.5, 4.25, 8, -4, -2]
    assert scaled[0].tolist() == pytest.approx([3 / np.std(returns), 0], rel=1e-4)


def test_running_moments_equal_those_of_all_the_data():
    rows = torch.randn(50, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64) + 1000
    moments = RunningMoments((3,))
    for part in rows.split([1, 30, 19]):
        moments.update(part)
    torch.testing.assert_close(moments.mean, rows.mean(0))
    torch.testing.assert_close(moments.variance, rows.var(0, correction=0))


def test_normalizer_clips_and_learns_only_when_told():
    normalizer = Normalizer(1)
    normalizer.update(column(998.0, 1002.0))
    for _ in range(2):
        assert normalizer(column(1001.0, 0.0)).flatten().tolist() == [0.5, -10]


def test_statistics_of_format_1_go_on_with_their_own_rule():
    normalizer = Normalizer(1, extrapolate=False)
    stored = normalizer.state_dict()
    normalizer.load_state_dict(
        {key: stored[key] for key in stored if key not in ("seen", "floor", "ceiling")}
    )
    normalizer.update(column(0.0, 0.0))
    assert normalizer(column(2e-4, 1.0)).flatten().tolist() == pytest.approx([2, 10])


@pytest.mark.parametrize(("rewards", "size"), [([0, 0], 1), ([0, 0, 0, 5e-6], 5e-6), ([-3, 1], 2.5)])
def test_the_size_of_rewards_ignores_zeros(rewards, size):
    scale = RewardScale(adapts=True)
    scale.update(torch.tensor(rewards))
    assert scale(torch.tensor(size)).item() == pytest.approx(1)
