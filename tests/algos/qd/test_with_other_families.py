"""Populations with rewards, critics, datasets and agents."""

import functools

import numpy as np
import pytest
import torch
from runs import assert_same_run
from toy_envs import Match

from scoutrl.algos import DCRLME, PPO, SAC, MapElites, PolicySearch, evaluate, load_archive, load_policy
from scoutrl.algos.collect import collect
from scoutrl.algos.qd import Population
from scoutrl.cli.main import main
from scoutrl.core import ConfigError
from scoutrl.core.run.directory import RunDirectory
from scoutrl.envs import make
from scoutrl.rewards import RND, Machine, Program, Scheduled, Sum

QUIET = {"eval_episodes": 0, "progress": False}
SHORT = {"env_kwargs": {"max_episode_steps": 10}}
SMALL = {"hidden": (8,), "batch_size": 16, "critic_hidden": (32,), "critic_lr": 0.01, "buffer_size": 1000}
PULL = "def reward(s):\n    return s.torque"


def genomes(population, count=4):
    return np.random.default_rng(0).normal(size=(count, population.genome_size))


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])
def test_unit_biases_mean_the_same_in_the_kernel_in_torch_and_in_a_policy(env):
    fused, stepped = (Population(env, (3, 2), unit_biases=True, keeps_steps=each) for each in (False, True))
    assert fused.genome_size == {"Pendulum-v1": 12 + 8 + 3, "CartPole-v1": 15 + 8 + 6}[env]
    outcome = stepped.evaluate(genomes(fused))
    assert fused.evaluate(genomes(fused)).returns == pytest.approx(outcome.returns, rel=1e-4)
    own, policy = outcome.played.genome == 2, fused.policy(genomes(fused)[2])
    actions, _ = policy.act_batch(outcome.played.inputs[own], policy.initial_state(int(own.sum())))
    torch.testing.assert_close(
        policy.to_env.invert(actions).float(), outcome.played.action[own], atol=1e-5, rtol=0
    )


def test_a_program_with_a_memory_is_the_fitness_of_each_episode_alone():
    source = "def reward(s, memory):\n    memory['n'] = memory.get('n', 0) + 1\n    return memory['n']"
    with Population("CartPole-v1", reward=Program(source=source), num_envs=3) as population:
        lengths = Population("CartPole-v1", num_envs=3).evaluate(genomes(population, 3)).returns
        for _ in range(2):
            assert population.evaluate(genomes(population, 3)).returns.tolist() == list(
                lengths * (lengths + 1) / 2
            )


def test_a_search_maximises_the_reward_and_knows_its_run_by_it(tmp_path):
    def search(source):
        config = MapElites.Config(batch_size=50, mutation_std=0.5)
        return PolicySearch(
            MapElites,
            "Pendulum-v1",
            config,
            reward=Program(source=source),
            num_envs=50,
            run_dir=tmp_path,
            **SHORT,
        )

    assert 18 < search(PULL).learn(300, **QUIET)["best_reward"] <= 20
    with pytest.raises(ConfigError, match="reward"):
        search(PULL + " * 2")


def test_an_evolved_policy_sees_a_machines_state():
    with PolicySearch(
        MapElites, "CartPole-v1", reward=Machine(["s.pole_angle > 0.1"]), num_envs=8, **SHORT
    ) as search:
        assert search.learn(1, eval_episodes=1, progress=False)["best_reward"] == pytest.approx(10.2)


@pytest.mark.parametrize("reward", [RND, lambda: Sum(Scheduled(Program(source=PULL), steps=10))])
def test_a_reward_that_changes_is_refused(reward):
    with pytest.raises(ConfigError, match="go stale"):
        PolicySearch(MapElites, "Pendulum-v1", reward=reward(), **SHORT)


def test_rescoring_takes_the_luck_out_of_an_archive(tmp_path):
    config = MapElites.Config(rescore_episodes=8, map_cells=3)
    summary = PolicySearch(MapElites, "Pendulum-v1", config, run_dir=tmp_path, **SHORT).learn(
        400, eval_episodes=1, progress=False
    )
    assert summary["rescored_best_reward"] < summary["best_reward"] - 10  # the best had begun upright
    assert load_archive(tmp_path / "rescored_archive.pt").returns.max() == summary["rescored_best_reward"]
    assert load_archive(tmp_path).returns.max() == summary["rescored_best_reward"]
    further = PolicySearch(MapElites, "Pendulum-v1", config, run_dir=tmp_path, **SHORT).learn(600, **QUIET)
    assert load_archive(tmp_path).returns.max() == further["best_reward"]


def test_a_resumed_run_still_rescores_as_its_preset_says(tmp_path):
    config = MapElites.Config(batch_size=2, hidden=(2,))
    for budget in (2, 4):
        with PolicySearch(MapElites, "Hopper-v5", config, run_dir=tmp_path, **SHORT) as search:
            assert "rescored_qd_score" in search.learn(budget, eval_episodes=1, progress=False)


def dcrl(reward=PULL, run_dir=None, **settings):
    config = DCRLME.Config(
        **SMALL | {"gamma": 0.0, "fitness_floor": -20, "critic_updates": 5, "child_updates": 2} | settings
    )
    return PolicySearch(
        DCRLME, "Pendulum-v1", config, reward=Program(source=reward), num_envs=16, run_dir=run_dir, **SHORT
    )


def test_an_injected_genome_acts_as_the_actor_does_for_its_descriptor():
    run = dcrl()
    run.learn(1, **QUIET)
    network, wanted, inputs = run.population.network, torch.rand(2, 2), torch.rand(2, 3)
    layers = network.layers(torch.from_numpy(run.search.injected(wanted)))
    policy = run.search.teacher.policy
    actions, _ = policy.act_batch(torch.cat([inputs, wanted], 1), policy.initial_state(2))
    torch.testing.assert_close(network.actions(layers, inputs, None), actions)


def test_gradient_children_beat_their_parents():
    run = dcrl(conditioned=False, critic_updates=100, child_updates=30, child_lr=0.05, initial_std=1.0)
    run.learn(1, **QUIET)
    parents = run.search.archive.solutions[:4]
    children = run.search.climbed(parents, torch.zeros(4, 0))
    assert (
        run.population.evaluate(children).returns.min() > 15 > run.population.evaluate(parents).returns.max()
    )


def test_a_step_is_worth_less_the_further_its_episode_ended_from_the_wanted_descriptor():
    run = dcrl(critic_updates=0, descriptor_scale=0.5)
    played = run.population.evaluate(genomes(run.population, 2)).played
    run.search.wanted = np.array([[0.0, 4.0]])  # 0.5 from the first, in halves of the range
    run.search.learn_from(played._replace(reward=torch.ones(20)), np.zeros((2, 2)), 10)
    stored = run.search.teacher.steps.get_extra_state()
    assert stored["reward"][:2].tolist() == pytest.approx([3 / np.e, 3])
    assert stored["obs"][:2, 3:].tolist() == [[0, 0.5], [0, 0]]


def test_shifting_rewards_makes_no_ending_worse_than_going_on():
    run = dcrl(critic_updates=0, conditioned=False, gamma=0.5)  # each step is shifted by 2
    played = run.population.evaluate(genomes(run.population, 2)).played
    played = played._replace(reward=torch.zeros(20), terminated=torch.arange(20) == 1)
    run.search.learn_from(played, np.zeros((2, 2)), 10)
    assert run.search.teacher.steps.get_extra_state()["reward"][:2].tolist() == [2, 2 / (1 - 0.5)]


def test_a_stopped_dcrl_run_ends_the_same(tmp_path):
    dcrl(run_dir=tmp_path / "whole").learn(48, **QUIET)
    dcrl(run_dir=tmp_path / "cut").learn(48, callback=lambda row: row["evaluations"] == 32, **QUIET)
    dcrl(run_dir=tmp_path / "cut").learn(48, **QUIET)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (lambda: dcrl("def reward(s):\n    return -5").learn(1, **QUIET), "Lower algo.fitness_floor"),
        (lambda: PolicySearch(DCRLME, "CartPole-v1"), "only Box actions"),
        (lambda: DCRLME(4, ranges=[(0, 1)]), "within PolicySearch"),
    ],
)
def test_what_dcrl_cannot_learn_from_is_refused(start, cause):
    with pytest.raises(ConfigError, match=cause):
        start()


@pytest.fixture(scope="module")
def curling(tmp_path_factory):
    folder = tmp_path_factory.mktemp("curling")
    config = MapElites.Config(batch_size=40, fields=["joint_angles"], ranges=[(-0.2, 0.2)], map_cells=4)
    PolicySearch(MapElites, "Curling-v0", config, env_kwargs={"max_steps": 10}, run_dir=folder).learn(
        1, **QUIET
    )
    return folder


def test_collect_plays_each_policy_of_an_archive_once(curling, tmp_path):
    pytest.importorskip("minari")
    dataset = collect(curling, "Curling-v0", tmp_path / "data", env_kwargs={"max_steps": 10}, num_envs=3)
    ends = dataset.read(dataset.terminated.nonzero()[:, 0], ["joint_angles"]).next_fields["joint_angles"]
    places = load_archive(curling).positions
    assert len(places) > 5 and np.allclose(sorted(ends.tolist()), sorted(places.tolist()), atol=1e-5)


def test_an_agent_of_its_own_size_starts_from_the_chosen_elite(curling, tmp_path, monkeypatch):
    monkeypatch.setattr("scoutrl.algos.warm_start.distillation._UPDATES", 100)
    keys = "env=Curling-v0 env_kwargs.max_steps=10 init_near=[0.2,-0.2] steps=1 eval_episodes=0 plot=false"
    main(["train", *keys.split(), f"init_from={curling}", f"run_dir={tmp_path}"])
    policy, obs = load_policy(tmp_path), make("Curling-v0").reset(0)[0].numpy()
    assert policy.spec.hidden == (64, 64)
    assert f"{curling.name} near [0.2, -0.2]" in RunDirectory(tmp_path).read_config()["init_from"]
    assert policy.act(obs) == pytest.approx(load_policy(curling, near=[0.2, -0.2]).act(obs), abs=0.05)


def test_discrete_actions_are_distilled_too(monkeypatch):
    monkeypatch.setattr("scoutrl.algos.warm_start.distillation._UPDATES", 40)
    task = functools.partial(Match, "box", "masked")
    teacher = PPO(task, PPO.Config(hidden=(4,), rollout_steps=16, lr=0.02))
    teacher.learn(1000, **QUIET)
    student = SAC(task, SAC.Config(hidden=(32, 32), buffer_size=10), init_from=teacher.policy)
    assert evaluate(student.policy, task, 10).mean == 1
