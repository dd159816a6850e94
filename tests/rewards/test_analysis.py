import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from design_support import Slider
from reward_support import bound, feed, rollout

from scoutrl.algos import PPO, SAC
from scoutrl.core.errors import ConfigError, TrainingError
from scoutrl.core.rollout.recording import record_episodes
from scoutrl.envs import make
from scoutrl.rewards import Geometric, PotentialShaping, Program, Reward, Sum
from scoutrl.rewards.analysis import compare_rewards, epic_distance, starc_distance
from scoutrl.rewards.design.equivalence import are_equivalent
from scoutrl.rewards.programs import compile_reward

STATES, ACTIONS = 5, 3
each_seed = pytest.mark.parametrize("seed", range(10))


def problem(seed):
    """Transitions, a reward, a large potential and a discount."""
    random = np.random.default_rng(seed)
    chances = random.dirichlet(np.ones(STATES), (STATES, ACTIONS))
    return (
        chances,
        random.normal(size=chances.shape),
        30 * random.normal(size=STATES),
        random.uniform(0.5, 0.99),
    )


def shaping(potential, gamma):
    return gamma * potential - potential[:, None, None]


@each_seed
def test_scale_shaping_and_constants_change_no_distance_and_negation_is_furthest(seed):
    chances, reward, potential, gamma = problem(seed)
    same = 3 * reward + shaping(potential, gamma) + 7
    assert starc_distance(reward, same, chances, gamma) < 1e-6
    assert epic_distance(reward, same, gamma) < 1e-6
    assert starc_distance(reward, -same, chances, gamma) == pytest.approx(2)
    assert epic_distance(reward, -same, gamma) == pytest.approx(1)
    assert starc_distance(same - 3 * reward, 0 * reward, chances, gamma) == 0


@each_seed
def test_noise_with_mean_zero_moves_epic_but_not_starc(seed):
    chances, reward, _, gamma = problem(seed)
    noise = problem(seed + 100)[1]
    noisy = reward + noise - (chances * noise).sum(2, keepdims=True)
    assert starc_distance(reward, noisy, chances, gamma) < 1e-6
    assert epic_distance(reward, noisy, gamma) > 0.1


@each_seed
def test_both_are_symmetric_and_obey_the_triangle_inequality(seed):
    chances, a, _, gamma = problem(seed)
    b, c = (a + problem(seed + offset)[1] for offset in (100, 200))
    for distance in (
        lambda x, y: starc_distance(x, y, chances, gamma),
        lambda x, y: epic_distance(x, y, gamma),
    ):
        assert distance(a, b) == pytest.approx(distance(b, a))
        assert 0 < distance(b, c) <= distance(b, a) + distance(a, c)


@each_seed
def test_shaping_lowers_every_optimal_value_by_the_potential(seed):
    chances, reward, potential, gamma = problem(seed)
    before, _, after = (
        each.flatten()[None] for each in torch.meshgrid(*map(torch.arange, chances.shape), indexing="ij")
    )
    potential = torch.tensor(potential.round()).float()
    shaper = bound(PotentialShaping(lambda s: potential[s.obs]), gamma=(gamma := round(gamma * 16 - 1) / 16))
    extra = feed(shaper, rollout(after, before, terminated=after >= STATES - 2)).view(chances.shape).numpy()

    def optimal(rewards):
        values = np.zeros((STATES, ACTIONS))
        for _ in range(1000):
            values = (chances * (rewards + gamma * values.max(1) * (np.arange(STATES) < STATES - 2))).sum(2)
        return values

    np.testing.assert_allclose(
        optimal(reward + extra), optimal(reward) - potential.numpy()[:, None], atol=1e-8
    )


class Constant(Reward):
    def score(self, batch):
        return torch.ones_like(batch.reward)


@pytest.mark.parametrize(
    ("parts", "mean"), [((0.25, 1), 0.5), ((-0.25, -1), -0.5), ((0, 1), 0), ((0.25, -1), -0.5)]
)
def test_the_geometric_mean(parts, mean):
    assert feed(bound(Geometric(*map(Constant, parts))), rollout([[0]])).item() == pytest.approx(mean)


class Ring(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(STATES), gym.spaces.Discrete(ACTIONS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = int(self.np_random.integers(STATES)), 0
        return self.state, {}

    def step(self, action):
        self.state, self.time = int(self.state + action) % STATES, self.time + 1
        return self.state, 0.0, False, self.time == 100, {}


class Table(Reward):
    task_weight = 0.0

    def __init__(self, table):
        super().__init__()
        self.table = torch.tensor(table).float()

    def score(self, batch):
        return self.table[batch.obs, batch.action, batch.next_obs]


def test_sampled_starc_agrees_with_the_exact_one():
    chances = np.eye(STATES)[(np.arange(STATES)[:, None] + np.arange(ACTIONS)) % STATES]
    (_, a, potential, _), b = problem(0), problem(1)[1]
    tables = {"a": a, "b": b, "shaped": 2 * a + shaping(potential, 0.9)}
    found = compare_rewards(
        {name: Table(table) for name, table in tables.items()}, Ring, episodes=50, gamma=0.9
    )
    assert found.starc["a", "b"] == pytest.approx(starc_distance(a, b, chances, 0.9), abs=0.05)
    assert found.starc["a", "shaped"] < 1e-3 and found.epic["a", "shaped"] < 1e-3 < 0.3 < found.epic["a", "b"]


def program(expression):
    return Program(source=f"def reward(s, prev, action):\n    return {expression}")


def test_distances_and_shares_on_a_simulator():
    rewards = {
        "task": None,
        "same": program("5 * action[0] + 0.99 * s.x - prev.x"),
        "opposite": program("-action[0]"),
        "terms": program("{'a': 3, 'b': -1}"),
    }
    found = compare_rewards(rewards, Slider, episodes=50)
    assert found.starc["task", "same"] < 1e-3 and found.starc["task", "opposite"] == pytest.approx(
        2, abs=1e-3
    )
    assert found.epic["same", "opposite"] == pytest.approx(1, abs=1e-3) and found.epic["task", "same"] is None
    assert (found.returns["terms"], found.shares["terms"]) == ({"a": 30, "b": -10}, {"a": 0.75, "b": 0.25})


def test_shaping_by_any_potential_is_removed_exactly():
    shaping = PotentialShaping(lambda s: 50 * (9 * s.obs[:, 2]).sin())
    result = compare_rewards({"task": None, "shaped": shaping}, "Pendulum-v1", episodes=4)
    assert result.starc["task", "shaped"] < 1e-3 and result.terminations == 0


@pytest.mark.parametrize(
    ("env", "first", "second", "expected"),
    [
        ("MountainCar-v0", "abs(s.velocity) - 1", "3 * abs(s.velocity) - 3", True),
        ("MountainCar-v0", "abs(s.velocity) - 1", "abs(s.velocity) + 1", False),
        ("MiniGrid-DoorKey-16x16-v0", "s.has_key + s.door_is_open", "s.has_key - s.door_is_open", False),
    ],
)
def test_programs_are_equivalent_only_if_the_sample_can_show_it(env, first, second, expected):
    batch = make(env, 8, env_kwargs={"max_episode_steps": 200}, device="cpu")
    programs = [
        compile_reward(f"def reward(s):\n    return {each}", batch.fields) for each in (first, second)
    ]
    sample = record_episodes(None, batch, 0, programs[0].fields)
    assert are_equivalent(*programs, sample, task_weight=0) == expected


def test_tables_of_the_wrong_shape_are_refused():
    with pytest.raises(ConfigError, match=r"\(5, 3\)"):
        epic_distance(np.zeros((5, 3)), np.zeros((5, 3)), 0.9)


def test_a_potential_that_python_could_not_compute_stops_training(tmp_path):
    (file := tmp_path / "phi.py").write_text("def potential(s):\n    return math.sqrt(s.x)")
    with pytest.raises(TrainingError, match=r"phi\.py failed in training.*ine 2"):
        PPO(Slider, reward=PotentialShaping(path=file), num_envs=4, device="cpu").learn(1, progress=False)


def test_a_potential_from_a_program(tmp_path):
    (file := tmp_path / "phi.py").write_text("def potential(s):\n    return 2 * s.x")
    rewards = {"file": PotentialShaping(path=file), "field": Sum(PotentialShaping("x", weight=2))}
    returns = compare_rewards(rewards, Slider).returns
    assert returns["file"] == pytest.approx(returns["field"])
    for body in ("s.x - prev.x", "s.x + memory.get('a', 0) + action[0]"):
        file.write_text(f"def potential(s, prev, action, memory):\n    return {body}")
        with pytest.raises(ConfigError, match="`s` alone"):
            PPO(Slider, reward=PotentialShaping(path=file))


@pytest.mark.parametrize(
    ("algo", "config", "steps"),
    [
        (PPO, PPO.Config(rollout_steps=10, epochs=4, hidden=(8,), lr=0.02, gamma=0.5), 2400),
        (
            SAC,
            SAC.Config(
                hidden=(8,), lr=0.02, gamma=0.5, tau=0.2, warmup_steps=8, batch_size=16, updates_per_step=0.5
            ),
            800,
        ),
    ],
)
def test_a_potential_from_a_run_is_its_value_in_the_rewards_units(algo, config, steps, tmp_path):
    algo(Slider, config, reward=program("20"), num_envs=8, run_dir=tmp_path).learn(
        steps, eval_episodes=0, progress=False
    )
    reward = bound(PotentialShaping(run=tmp_path), Slider.observation_space, Slider.action_space, gamma=0.75)
    assert feed(reward, rollout([[[0.0]]])).item() == pytest.approx((0.75 - 1) * 20 / (1 - 0.5), rel=0.15)
    with pytest.raises(ConfigError, match="shape"):
        PPO("CartPole-v1", reward=PotentialShaping(run=tmp_path))


@pytest.mark.parametrize(
    ("name", "size", "value"),
    [("ppo_mujoco", 11, -0.201716), ("sac", 3, 1.183898), ("sac_discrete", 4, 0.143663)],
)
def test_a_run_of_the_first_release_gives_the_potential_that_it_gave(name, size, value, tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "fixtures" / "released" / "runs.zip") as archive:
        archive.extractall(tmp_path, [each for each in archive.namelist() if each.startswith(f"{name}/")])
    potential = PotentialShaping(run=tmp_path / name).potential
    assert potential(torch.zeros(1, size), {}).item() == pytest.approx(value, abs=1e-5)
