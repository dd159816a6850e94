"""The weight that a bonus chooses for itself."""

import json
import logging

import pytest
import torch
from reward_support import bound, feed, rollout

from scoutrl.algos import PPO
from scoutrl.rewards import (
    RND,
    Bonus,
    Count,
    EpisodicCount,
    Geometric,
    Normalized,
    PotentialShaping,
    Product,
    Reward,
    Sum,
)

ENVS, LIMIT = 16, 10  # so one rollout of LIMIT steps is the whole survey


class Flat(Bonus):
    def novelty(self, batch):
        return torch.full_like(batch.reward, 7.0)


class Gate(Reward):
    def score(self, batch):
        return torch.zeros_like(batch.reward)


def calibrated(budget=10**9, **context):
    bonus = bound(Flat(), num_envs=ENVS, gamma=0.99, limit=LIMIT, **context)
    bonus.plan(budget)
    return bonus


def mean_bonus(bonus, step=0.0, goal=0.0, winners=0):
    """Every environment plays one episode, in which the first `winners` end at a goal."""
    rewards, terminated = torch.full((LIMIT, ENVS), step), torch.zeros(LIMIT, ENVS, dtype=torch.bool)
    rewards[-1, :winners], terminated[-1, :winners] = goal, True
    truncated = torch.zeros_like(terminated)
    truncated[-1, winners:] = True
    steps = rollout(torch.zeros(LIMIT, ENVS), ended=truncated, reward=rewards, terminated=terminated)
    return feed(bonus, steps).mean().item()


def weight_after(bonus, **episodes):
    mean_bonus(bonus, **episodes)
    return bonus.calibration.weight.item()


@pytest.mark.parametrize("goal", [1e-3, 1, 1e4])
def test_the_bonus_takes_the_scale_of_the_goal_and_fades_as_episodes_reach_it(goal):
    bonus = calibrated()
    assert mean_bonus(bonus) == pytest.approx(0.25 / LIMIT)
    assert mean_bonus(bonus, goal=goal, winners=1) == pytest.approx(0.25 * goal / LIMIT, rel=0.02)
    bonuses = [mean_bonus(bonus, goal=goal, winners=ENVS) for _ in range(100)]
    assert bonuses == sorted(bonuses, reverse=True)
    assert bonuses[-1] == pytest.approx(0.005 * goal / LIMIT, rel=0.01)


def test_it_starts_small_for_a_learner_that_rescales_rewards_unless_there_are_other_terms():
    assert mean_bonus(calibrated(is_rescaled=True)) == pytest.approx(0.0025 / LIMIT)
    context = {"num_envs": ENVS, "gamma": 0.99, "limit": LIMIT, "is_rescaled": True}
    assert mean_bonus(bound(Sum(Flat(), Flat()), **context)) == pytest.approx(2 * 0.0025 / LIMIT)
    assert mean_bonus(bound(Sum(Flat(), Gate()), **context)) == pytest.approx(0.25 / LIMIT)


@pytest.mark.parametrize(("cost", "prize"), [(1e-5, 0.01), (1e-3, 0.1), (0.1, 1)])
def test_tiny_costs_keep_it_small_for_a_learner_that_rescales_rewards(cost, prize):
    weight = weight_after(calibrated(is_rescaled=True), step=-cost)
    assert weight == pytest.approx(4 * cost + 0.25 * prize / LIMIT)


def test_a_penalised_ending_is_no_find_although_it_stops_the_clock():
    bonus = calibrated()
    first = weight_after(bonus, step=-1.0)
    assert [weight_after(bonus, step=-1.0, goal=-6.0, winners=ENVS) for _ in range(50)][-1] >= first
    assert bonus.calibration.evidence.finds == 0


@pytest.mark.parametrize(
    ("build", "value"),
    [
        (lambda: Product(Flat(), Flat(), weight=0.5), 0.5),
        (lambda: Geometric(Flat(), Flat(4.0)), 2),
        (lambda: Normalized(Sum(Flat()), by="mean", weight=0.5), 0.5),
    ],
)
def test_a_bonus_whose_units_are_lost_has_the_weight_1_and_says_so(build, value, caplog):
    reward = bound(build(), num_envs=ENVS, limit=LIMIT)
    assert [mean_bonus(reward, -5.0, 100.0, winners) for winners in (0, ENVS)] == pytest.approx([value] * 2)
    assert "cannot calibrate its weight" in caplog.text


def test_a_gated_bonus_is_still_calibrated():
    assert bound(Product(Flat(), Gate())).parts[0].calibration is not None


def test_a_normalisation_that_calibration_replaces_is_not_dropped_in_silence(caplog):
    bound(EpisodicCount()), bound(Flat(0.1, normalize="std"))
    assert not caplog.messages
    bound(Flat(normalize="std"))
    assert "reward.normalize=std has no effect" in caplog.text


def test_a_bonus_within_a_users_reward_resumes_with_its_own_settings_and_not_its_holders():
    holder = {"name": "holder", "weight": 3.0}
    assert bound(Count(), stored=holder).calibration is not None
    assert bound(Flat(), stored=holder | {"bonus": {"name": "flat", "weight": 0.002}}).weight == 0.002


@pytest.mark.parametrize(("limit", "share"), [(None, 0.25), (300, 0.25), (750, 0.1), (5000, 0.05)])
def test_long_episodes_get_a_smaller_early_share(limit, share):
    assert bound(Flat(), gamma=0.99, limit=limit).calibration.weight.item() == pytest.approx(share / 100)


def test_it_outweighs_a_cost_for_each_step_until_a_goal_that_stops_the_clock_is_mastered(caplog):
    caplog.set_level(logging.INFO, "scoutrl")
    bonus, goal = calibrated(), {"step": -3.0, "goal": -3.0}
    assert weight_after(bonus, step=-3.0) == pytest.approx((4 + 0.025) * 3)
    assert mean_bonus(bonus, step=-3.0) == pytest.approx(0.025 * 3, rel=1e-3)  # the lead is centred
    assert [weight_after(bonus, **goal, winners=4) for _ in range(100)][-1] > 4 * 3 * 0.75**2
    assert [weight_after(bonus, **goal, winners=ENVS) for _ in range(100)][-1] < 0.01 * 3
    choice, found = caplog.messages
    assert "weight 12" in choice and "mean size of 3" in choice and "found by step 480" in found


def test_a_common_small_reward_is_not_what_the_search_is_for():
    bonus = calibrated()
    assert [mean_bonus(bonus, goal=0.1, winners=8) for _ in range(50)][-1] > 4 * 0.1 / LIMIT
    assert [mean_bonus(bonus, goal=1.0, winners=8) for _ in range(80)][-1] < 0.05 / LIMIT


def test_with_nothing_to_find_the_lead_ends_by_half_of_the_budget_for_good(caplog):
    caplog.set_level(logging.INFO, "scoutrl")
    bonus = calibrated(budget=8 * ENVS * LIMIT)
    weights = [weight_after(bonus, step=-1.0) for _ in range(5)]
    assert weights == pytest.approx([4.025, 4.025, 2.025, 0.025, 0.025])
    bonus.plan(10**9)
    assert weight_after(bonus, step=-1.0) == pytest.approx(0.025)
    assert caplog.text.count("start a new run with more steps") == 1


def test_a_given_weight_stays_whatever_the_task_pays():
    bonus = bound(Flat(0.3), num_envs=ENVS, limit=LIMIT)
    assert [mean_bonus(bonus, -5.0, 100.0, winners) for winners in (0, 1, ENVS)] == pytest.approx([0.3] * 3)


def test_the_survey_is_the_same_however_the_steps_are_split_or_saved():
    generator = torch.Generator().manual_seed(0)
    terminated = torch.rand(LIMIT, ENVS, generator=generator) < 0.05
    rewards = 20 * terminated - torch.rand(LIMIT, ENVS, generator=generator)
    steps = rollout(torch.zeros(LIMIT, ENVS), reward=rewards, terminated=terminated)
    whole, first, second = calibrated(), calibrated(), calibrated()
    feed(whole, steps), feed(first, steps.map(lambda values: values[:3]))
    second.load_state_dict(first.state_dict())
    feed(second, steps.map(lambda values: values[3:]))
    assert vars(second.calibration.evidence) == pytest.approx(vars(whole.calibration.evidence))


@pytest.mark.parametrize(
    ("build", "fields", "words"),
    [
        (
            lambda: EpisodicCount(),
            ["agent_position"],
            "count reads fields that the policy may not see (agent_position)",
        ),
        (lambda: Sum(RND(), PotentialShaping("has_key")), [], "rnd reads no hidden fields"),
        (lambda: None, None, ""),
    ],
)
def test_the_log_and_the_summary_say_whether_a_bonus_read_hidden_fields(
    build, fields, words, tmp_path, caplog
):
    caplog.set_level(logging.INFO, "scoutrl")
    config = PPO.Config(rollout_steps=8, epochs=1, hidden=(8,))
    agent = PPO("MiniGrid-DoorKey-5x5-v0", config, reward=build(), num_envs=4, run_dir=tmp_path)
    agent.learn(32, eval_episodes=0, progress=False)
    assert json.loads((tmp_path / "summary.json").read_text())["bonus_fields"] == fields
    assert words in caplog.text and ("The bonus" in caplog.text) == (fields is not None)


@pytest.mark.parametrize(("ignored", "hidden"), [((), []), (("direction",), ["direction"])])
def test_a_key_of_the_observation_is_hidden_only_if_the_policy_ignores_it(ignored, hidden):
    config, reward = PPO.Config(ignore_obs=ignored), RND(fields=["direction"])
    agent = PPO("MiniGrid-Empty-5x5-v0", config, reward=reward, num_envs=1, backend="gymnasium")
    assert agent.objective.bonus_fields == hidden
