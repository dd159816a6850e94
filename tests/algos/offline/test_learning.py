import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from toy_envs import Constant, Film, Forbidden, Match

from scoutrl.algos import BC, CQL, IQL, RLPD, TD3BC, CalQL, ReBRAC, evaluate, export_policy, load_policy
from scoutrl.core import ConfigError
from scoutrl.envs import make

QUICK = {"hidden": (32,), "batch_size": 64, "lr": 1e-2}
SILENT = {"progress": False}


@pytest.mark.parametrize(
    ("algo", "discrete", "settings"),
    [
        (TD3BC, False, {"value_weight": 10.0, "lr": 3e-3}),
        (ReBRAC, False, {"lr": 3e-3}),
        (IQL, False, {"expectile": 0.9}),
        (IQL, True, {"expectile": 0.9}),
        (CQL, False, {"conservative_weight": 0.1}),
        (CQL, True, {"conservative_weight": 0.1}),
        (CalQL, False, {"conservative_weight": 0.1}),
    ],
)
def test_a_delayed_reward_is_found_in_data_that_mostly_misses_it(algo, discrete, settings, toys, tiny):
    agent = tiny(
        algo, toys.detour_data(discrete), QUICK | {"tau": 0.1} | settings, env=lambda: toys.Detour(discrete)
    )
    assert agent.learn(400, eval_episodes=1, **SILENT)["eval_return"] == 1


@pytest.mark.parametrize("discrete", [False, True])
def test_cloning_does_what_the_data_mostly_does(discrete, toys, tiny):
    agent = tiny(BC, toys.detour_data(discrete), QUICK, env=lambda: toys.Detour(discrete))
    assert agent.learn(100, eval_episodes=1, **SILENT)["eval_return"] == pytest.approx(0.3)


@pytest.mark.parametrize(("terminate", "value"), [(False, 2.0), (True, 1.0)])
def test_a_time_limit_bootstraps_and_a_termination_does_not(terminate, value, toys, tiny):
    data = toys.logged(Constant(1, terminate, not terminate), lambda random, *_: random.integers(2), 20)
    agent = tiny(IQL, data, {"gamma": 0.5, "lr": 0.02, "tau": 0.2})
    assert agent.learn(200, **SILENT)["held_out/target_value"] == pytest.approx(value, abs=0.05)


def test_cql_undervalues_an_action_that_the_data_never_takes(toys, tiny):
    agent = tiny(CQL, toys.logged(Constant(1, True), lambda *_: 1, 20), {"lr": 0.02}, env=Constant)
    agent.learn(100, **SILENT)
    unseen, seen = agent.critics(agent.policy.preprocessor(torch.zeros(1, 1)))[0, :, 0]
    assert unseen < seen - 2 and agent.policy.act(np.zeros(1, np.float32)) == 1


@pytest.mark.parametrize("algo", [IQL, CQL])
def test_fine_tuning_learns_what_the_data_never_shows(algo, toys, tiny):
    env = functools.partial(toys.Detour, True)
    data = toys.logged(env(), lambda random, obs, _: 4 + (obs[0] == 0 and random.random() < 0.5), 50)
    own = (
        {"beta": 10.0, "expectile": 0.9}
        if algo is IQL
        else {"conservative_weight": 0.02, "target_entropy_share": 0.6}
    )
    agent = tiny(algo, data, QUICK | {"tau": 0.1, "lr": 3e-3, "updates_per_step": 0.5} | own, env=env)
    summary = agent.learn(25, online_steps=640, eval_episodes=1, **SILENT)
    assert summary["handover_greedy_return"] < 0.5 and summary["eval_return"] == 1


def test_rlpd_learns_from_the_dataset_what_it_has_not_played(toys, tiny):
    settings = QUICK | {"tau": 0.1, "warmup_steps": 0, "updates_per_step": 300.0, "offline_share": 1.0}
    agent = tiny(RLPD, toys.detour_data(True), settings, env=lambda: toys.Detour(True))
    summary = agent.learn(1, eval_episodes=1, **SILENT)
    assert (summary["steps"], summary["eval_return"]) == (1, 1)


@pytest.mark.parametrize("algo", [BC, IQL, CQL])
def test_masks_are_kept_to_offline_and_online(algo, toys, tiny):
    data = toys.logged(
        Forbidden(), lambda random, _, info: random.choice(info["action_mask"].nonzero()[0]), 9
    )
    agent = tiny(algo, data, env=Forbidden)
    agent.learn(5, online_steps=16 * (algo is not BC), eval_episodes=5, **SILENT)
    assert agent.policy.spec.masked


def test_frames_are_stacked_as_a_collector_stacks_them(toys, tiny):
    agent = tiny(IQL, toys.logged(Film(4), lambda *_: 0, 3), {"frame_stack": 3}, env=make(lambda: Film(4)))
    collector = agent.make_collector(12)
    collector.collect(lambda obs: (torch.zeros(1, dtype=torch.int64), None))
    read = agent.logged.read(torch.arange(12))
    assert read.obs.equal(collector.rollout.obs[:, 0]) and read.next_obs.equal(
        collector.rollout.next_obs[:, 0]
    )


@pytest.mark.parametrize(
    ("algo", "observations", "actions"),
    [
        (BC, "cue_in_image", "multi_discrete"),
        (IQL, "nested", "unbounded"),
        (IQL, "large_discrete", "discrete"),
        (CQL, "cue_in_image", "matrix"),
        (CalQL, "large_discrete", "box"),
        (ReBRAC, "cue_in_image", "matrix"),
        (RLPD, "nested", "matrix"),
    ],
)
def test_other_spaces_train_save_and_act(algo, observations, actions, toys, tiny, tmp_path):
    env = Match(observations, actions)
    data = toys.logged(env, lambda *_: env.action_space.sample(), 10)
    agent = tiny(algo, data, env=functools.partial(Match, observations, actions), num_envs=2)
    before = [each.clone() for each in agent.policy.preprocessor.parameters()]
    agent.learn(3, **({"online_steps": 2} if algo in (IQL, CQL, CalQL) else {}), **SILENT)
    assert not any(map(torch.equal, before, agent.policy.preprocessor.parameters()))
    agent.policy.save(tmp_path / "policy.pt")
    obs, _ = env.reset(seed=0)
    action = load_policy(tmp_path / "policy.pt").act(obs)
    assert env.action_space.contains(action) and np.allclose(action, agent.policy.act(obs), atol=1e-6)


def test_an_offline_policy_exports(toys, tiny, tmp_path):
    agent = tiny(IQL, toys.detour_data(), {"lr": 0.1})
    agent.learn(5, **SILENT)
    assert export_policy(agent.policy, tmp_path / "policy.pt2").exists()


def test_a_policy_with_inferred_bounds_plays_only_where_they_fit(toys, tiny):
    policy = tiny(BC, toys.detour_data()).policy
    assert len(evaluate(policy, toys.Detour, 1).returns) == 1

    def narrow():
        return gym.wrappers.RescaleAction(toys.Detour(), np.float32(3), np.float32(5))

    with pytest.raises(ConfigError, match="inferred from a dataset"):
        evaluate(policy, narrow, 1)
