"""Adversarial Surprise, the previous step as an input, and the tasks for both."""

import math

import gymnasium as gym
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from runs import assert_same_run

from scoutrl.algos import BC, PPO, AdversarialSurprise, evaluate, load_policy
from scoutrl.algos.collect import collect
from scoutrl.core import ConfigError
from scoutrl.envs import make
from scoutrl.envs.previous_step import PreviousStepEnv
from scoutrl.rewards import RND
from scoutrl.rewards.surprise import TurnsEnv

ROOMS, BANDITS = "NoisyRooms-v0", "RecurringBandits-v0"
LEFT, RIGHT, PRESS = (torch.tensor([action]) for action in range(3))
QUIET = {"eval_episodes": 0, "progress": False}


@pytest.mark.parametrize("task", [ROOMS, BANDITS])
def test_the_tasks_are_gymnasium_environments(task):
    check_env(gym.make(task).unwrapped, skip_render_check=True)


def test_the_second_room_is_noisy_until_its_switch_is_pressed():
    env = make(ROOMS)
    env.reset(0)
    rewards = [env.step(RIGHT).reward.item() for _ in range(11)]
    assert rewards == [0] * 5 + [1] + [0] * 5
    assert len(env.step(LEFT).obs[0, 1:].unique()) > 1 and not env.step(PRESS).fields["switch_pressed"]
    env.step(RIGHT)
    assert env.step(PRESS).obs.tolist() == [[5] + [1] * 8]
    assert env.step(RIGHT).fields["rooms_entered"] == 3 and env.render().shape == (64, 384, 3)


def test_an_arm_pays_by_its_probability_and_regret_adds_up_the_gaps():
    env = make(BANDITS, 4, env_kwargs={"arms": 2, "max_steps": 1000})
    env.reset(0)
    arms = env.current_fields()["arm_probabilities"].clone()
    rewards = [(step := env.step(torch.zeros(4, dtype=torch.int64))).reward.clone() for _ in range(1000)]
    torch.testing.assert_close(torch.stack(rewards).mean(0), arms[:, 0], atol=0.05, rtol=0)
    torch.testing.assert_close(step.fields["regret"], 1000 * (arms.amax(1) - arms[:, 0]), atol=1e-3, rtol=0)
    assert step.terminated.all() and not env.current_fields()["arm_probabilities"].equal(arms)


def test_the_previous_step_is_in_the_final_observation_and_not_in_the_next_first():
    env = PreviousStepEnv(make("Pendulum-v1", env_kwargs={"max_episode_steps": 1}))
    assert not env.reset(0)["previous_action"].any()
    step = env.step(torch.tensor([[-1.0]]))
    assert step.final_obs["previous_action"] == -0.5 and step.final_obs["previous_reward"] == step.reward
    assert step.obs["previous_action"] == step.obs["previous_reward"] == 0


def test_a_policy_with_memory_learns_to_explore_a_bandit(tmp_path):
    task = {"env_kwargs": {"arms": 2, "max_steps": 16}}
    config = PPO.Config(
        memory="gru", previous_step=True, hidden=(16,), lr=0.01, rollout_steps=16, minibatch_size=512
    )
    PPO(BANDITS, config, num_envs=128, run_dir=tmp_path, **task).learn(60_000, **QUIET)
    # A fixed arm earns 8 of 16, and the better arm 10.7.
    assert evaluate(load_policy(tmp_path), BANDITS, 300, backend="native", **task).mean > 9.2


def test_control_is_scored_in_the_second_half_of_its_turn_before_it_is_counted():
    env = TurnsEnv(make(ROOMS, env_kwargs={"max_steps": 16}), 4)
    env.reset(0)
    moves = [LEFT] * 15 + [RIGHT]
    scores = [(step := env.step(move)).fields["log_likelihood"].item() for move in moves]
    assert scores == pytest.approx([0] * 6 + [9 * math.log(1 / 6)] + [0] * 8 + [math.log(1e-3)])
    assert step.final_obs["probabilities"][0, :2].tolist() == [0.75, 0.25]
    assert step.obs["probabilities"].allclose(torch.tensor(1 / 6)) and not step.obs["turn"].any()


def surprise(adversary=True, **options):
    settings = {"turn_steps": 4, "rollout_steps": 12, "hidden": (8,), "epochs": 1, "adversary": adversary}
    return AdversarialSurprise(ROOMS, AdversarialSurprise.Config(**settings), num_envs=4, **options)


def test_explores_advantages_are_the_negatives_of_controls():
    advantages = []
    for agent in (surprise(True), surprise(False)):
        agent.collector.collect(agent._act)
        agent._score_rollout()
        advantages.append(agent._prepare_batch()[0].advantage.view(12, 4))
    signs = torch.tensor([-1] * 4 + [1] * 4 + [-1] * 4)[:, None]
    assert advantages[0].equal(signs * advantages[1]) and advantages[0].any()


def test_a_stopped_game_ends_the_same_and_its_policy_plays_alone(tmp_path):
    surprise(run_dir=tmp_path / "whole").learn(96, **QUIET)
    surprise(run_dir=tmp_path / "cut").learn(96, callback=lambda row: True, **QUIET)
    surprise(run_dir=tmp_path / "cut").learn(96, **QUIET)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    assert evaluate(load_policy(tmp_path / "cut"), ROOMS, 1).lengths == (128,)


@pytest.mark.parametrize(
    ("env", "options", "cause"),
    [
        ("Pendulum-v1", {}, "counts categories"),
        (ROOMS, {"reward": RND()}, "reward does not apply"),
        (ROOMS, {"env_kwargs": {"max_steps": 40}}, "Lower algo.turn_steps"),
    ],
)
def test_what_the_game_cannot_use_is_refused(env, options, cause):
    with pytest.raises(ConfigError, match=cause):
        AdversarialSurprise(env, **options)


@pytest.mark.parametrize(
    ("algo", "settings", "cause"),
    [(AdversarialSurprise, {}, "scoutrl collect"), (PPO, {"previous_step": True}, "algo.previous_step")],
)
def test_others_learn_from_its_episodes_on_the_plain_task(algo, settings, cause, tmp_path):
    pytest.importorskip("minari")
    policy = algo(ROOMS, algo.Config(**settings), num_envs=2).policy
    dataset = collect(policy, ROOMS, tmp_path / "data", episodes=2)
    assert dataset.observation_space == make(ROOMS).observation_space
    assert BC(tmp_path / "data", env=ROOMS).learn(1, **QUIET)["steps"] >= 1
    with pytest.raises(ConfigError, match=cause):
        BC(dataset, env=ROOMS, init_from=policy)
