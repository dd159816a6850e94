import numpy as np
import pytest
import torch

from scoutrl.algos import PPO
from scoutrl.core.rollout.episodes import EpisodeTotals

CPU = torch.device("cpu")


def play(lengths, chances, steps, num_envs, seed=0):
    """Rewards and endings of episodes with these lengths. The first kind pays 1 at its end."""
    rng = np.random.default_rng(seed)
    rewards, ended = torch.zeros(steps, num_envs), torch.zeros(steps, num_envs, dtype=torch.bool)
    for env in range(num_envs):
        kinds = rng.choice(len(lengths), steps // min(lengths) + 1, p=chances)
        ends = np.cumsum(np.take(lengths, kinds)) - 1
        ended[ends[ends < steps], env] = True
        rewards[ends[(ends < steps) & (kinds == 0)], env] = 1
    return rewards, ended


def row(mean, std, length, episodes):
    return {"episode_return": mean, "episode_return_std": std, "episode_length": length, "episodes": episodes}


def curve(totals, rewards, ended, every):
    rows = []
    for part in zip(rewards.split(every), ended.split(every), strict=True):
        totals.add(*part)
        rows.append(totals.take())
    return rows


@pytest.mark.parametrize("method", ["add", "add_with_torch"])
def test_each_environment_has_one_vote(method):
    totals = EpisodeTotals(2, CPU)
    add = getattr(totals, method)
    add(torch.tensor([[1.0, 10.0], [2.0, 10.0]]), torch.tensor([[True, False], [False, False]]))
    assert totals.take() == {}
    ended = torch.tensor([[True, False], [True, True], [True, False]])
    add(torch.tensor([[2.0, 10.0], [5.0, 10.0], [7.0, 10.0]]), ended)
    assert totals.take() == row((6 + 40) / 2, 17, (1 + 4) / 2, 5)
    assert totals.take() == row((7 + 40) / 2, 16.5, (1 + 4) / 2, 0)


def test_the_kernel_equals_the_torch_form():
    first, second = EpisodeTotals(5, CPU), EpisodeTotals(5, CPU)
    generator = torch.Generator().manual_seed(0)
    for index in range(30):
        rewards, lengths, draws = torch.rand(3, 4, 5, generator=generator)
        first.add(rewards, draws < 0.2, lengths)
        second.add_with_torch(rewards, draws < 0.2, lengths)
        if index % 3 == 0:
            assert first.take() == pytest.approx(second.take())


@pytest.mark.parametrize("every", [7, 64, 250])
@pytest.mark.parametrize(
    ("lengths", "chances"), [((10, 100), (0.1, 0.9)), ((2, 100), (0.9, 0.1)), ((100, 3, 30), (0.2, 0.4, 0.4))]
)
def test_every_estimate_is_near_the_true_mean(lengths, chances, every):
    rows = curve(EpisodeTotals(2000, CPU), *play(lengths, chances, 500, 2000), every)
    assert all(rows[100 // every :])
    for each in filter(None, rows):
        assert each["episode_return"] == pytest.approx(chances[0], abs=0.035)
        assert each["episode_length"] == pytest.approx(np.dot(lengths, chances), abs=3.5)


def test_a_change_shows_within_one_episode():
    totals = EpisodeTotals(50, CPU)
    curve(totals, *play((10, 100), (0, 1), 300, 50), 10)
    assert curve(totals, *play((10, 100), (1, 0), 10, 50), 10)[0]["episode_return"] == 1


def test_after_a_restart_the_first_short_episodes_do_not_count_alone():
    totals = EpisodeTotals(2000, CPU)
    curve(totals, *play((10, 100), (0.3, 0.7), 150, 2000), 50)
    totals.restart()
    first, second = curve(totals, *play((10, 100), (0.3, 0.7), 100, 2000, seed=1), 50)
    assert first == {} and second["episode_return"] == pytest.approx(0.3, abs=0.035)


def test_a_restored_estimate_goes_on_exactly():
    rewards, ended = play((3, 20), (0.5, 0.5), 100, 4)
    original, restored = EpisodeTotals(4, CPU), EpisodeTotals(4, CPU)
    curve(original, rewards[:40], ended[:40], 10)
    original.add(rewards[40:47], ended[40:47])
    restored.load_state_dict(original.state_dict())
    assert curve(original, rewards[47:], ended[47:], 10) == curve(restored, rewards[47:], ended[47:], 10)


def test_the_episodes_that_a_checkpoint_of_the_first_format_interrupted_have_no_vote():
    totals = EpisodeTotals(2, CPU)
    totals.load_first_format(torch.tensor([[9.0, 0.0], [9.0, 0.0]]), torch.tensor([8.0, 8.0, 2.0]))
    first, second = curve(totals, torch.ones(2, 2), torch.ones(2, 2, dtype=torch.bool), 1)
    assert first == {} and second == row(1, 0, 1, 6)


def test_the_estimate_waits_for_every_process_and_weighs_them_alike():
    class Pair:
        def gather(self, own):
            return [own, self.other]

    totals, distributed = EpisodeTotals(1, CPU), Pair()
    totals.add(torch.ones(3, 1), torch.ones(3, 1, dtype=torch.bool))
    distributed.other = [np.nan, np.nan, np.nan, 0]
    assert totals.take(distributed) == {}
    distributed.other = [0, 9, 0, 1]
    assert totals.take(distributed) == row(0.5, 0.5, 5, 4)


def test_a_policy_that_cannot_learn_is_drawn_at_its_true_return():
    rows, agent = [], PPO("MiniGrid-DoorKey-6x6-v0", PPO.Config(lr=1e-12, epochs=1))
    agent.learn(130_000, log_every=8192, callback=rows.append, progress=False)
    logged = [row["episode_return"] for row in rows if "episode_return" in row]
    assert len(logged) >= 10 and max(logged) < 0.1
