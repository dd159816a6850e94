"""`init_from=`, and the value function that every agent with a critic saves."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3
import torch
from runs import assert_identical, assert_same_run
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from scoutrl.algos import BC, CQL, DQN, IQL, PPO, RLPD, SAC, TD3, MapElites, PolicySearch, load_policy
from scoutrl.algos.warm_start.start import policy_share
from scoutrl.cli.main import main
from scoutrl.core import ConfigError
from scoutrl.core.policy.value_function import ValueFunction

LOG = Path(__file__).parents[1] / "fixtures" / "v1" / "offline" / "log.csv"
QUIET = {"eval_episodes": 0, "progress": False}
REPLAY = {"batch_size": 8, "buffer_size": 300, "updates_per_step": 0.1, "warmup_steps": 8}
SETTINGS = {
    PPO: {"rollout_steps": 25, "epochs": 1},
    **dict.fromkeys((SAC, TD3, DQN, RLPD), REPLAY),
    **{key: {"batch_size": 8} for key in (BC, IQL, CQL)},
}
OBS = torch.rand(5, 3, generator=torch.Generator().manual_seed(0))


def build(algo, settings=None, env=None, **options):
    """Each has iterations of 50 steps or updates."""
    env = env or ("CartPole-v1" if algo is DQN else "Pendulum-v1")
    config = algo.Config(**SETTINGS[algo] | (settings or {}))
    if algo in (BC, IQL, CQL, RLPD):
        return algo(LOG, config, env=env, num_envs=2, **options)
    return algo(env, config, num_envs=2, **options)


def trained(algo, folder, **settings):
    agent = build(algo, {"hidden": (6,)} | settings, run_dir=folder, seed=1)
    agent.learn(100, **QUIET)
    return agent


def actions(policy, obs=OBS):
    return policy.act_batch(obs, policy.initial_state(len(obs)), deterministic=True)[0]


def weights(module):
    return torch.cat([each.detach().flatten() for each in module.parameters()])


@pytest.mark.parametrize("algo", SETTINGS, ids=lambda algo: algo.name)
def test_a_run_hands_on_its_networks_and_statistics_and_saves_its_values(algo, tmp_path):
    old = trained(algo, tmp_path / "old")
    new = build(algo, init_from=tmp_path / "old", task_weight=None if algo is BC else 2)
    assert new.config.hidden == (6,)
    assert_identical(new.policy.state_dict(), old.policy.state_dict())
    if algo is BC:
        assert not (tmp_path / "old" / "value.pt").exists()
        return
    obs, function = torch.rand(5, *old.env.observation_space.shape), old.make_value_function()
    torch.testing.assert_close(ValueFunction.load(tmp_path / "old")(obs), function(obs))
    carried = new.make_value_function()
    torch.testing.assert_close(carried(obs) / carried.unit, function(obs) / function.unit)
    if algo not in (PPO, DQN):
        assert torch.equal(weights(new.target_critics), weights(old.critics))


def test_the_value_of_dqn_is_that_of_its_best_action():
    agent, obs = build(DQN), torch.rand(5, 4)
    best = agent.q(agent.policy.preprocessor(obs)).amax(0)
    torch.testing.assert_close(agent.make_value_function()(obs), best)


@pytest.mark.parametrize(("first", "second"), [(BC, PPO), (SAC, PPO), (IQL, SAC), (SAC, TD3), (TD3, BC)])
def test_another_algorithm_takes_over_the_same_actions_also_when_resumed(first, second, tmp_path):
    old = trained(first, tmp_path / "old", lr=0.05)
    options = {"init_from": tmp_path / "old" / "policy.pt", "run_dir": tmp_path / "new"}
    new = build(second, **options)
    obs = OBS.clamp(*old.policy.preprocessor.normalizer.seen.float())  # a dataset may widen that range
    torch.testing.assert_close(actions(new.policy, obs), actions(old.policy, obs))
    new.learn(50, **QUIET)
    torch.testing.assert_close(actions(build(second, **options).policy), actions(new.policy))


@pytest.mark.parametrize("algo", [PPO, SAC, IQL], ids=lambda algo: algo.name)
def test_the_policy_waits_for_the_critic_and_a_resumed_run_does_not_start_again(algo, tmp_path):
    old = trained(algo, tmp_path / "old")
    options = {"init_from": tmp_path / "old", "critic_warmup_steps": 100}
    build(algo, run_dir=tmp_path / "whole", **options).learn(200, log_every=1, **QUIET)
    new = build(algo, run_dir=tmp_path / "new", **options)
    new.learn(200, log_every=1, callback=lambda row: True, **QUIET)
    assert torch.equal(weights(new.policy), weights(old.policy))
    assert not torch.equal(*(weights(each.make_value_function().critic) for each in (new, old)))
    shutil.rmtree(tmp_path / "old")
    resumed = build(algo, run_dir=tmp_path / "new", **options)
    resumed.learn(200, log_every=1, **QUIET)
    assert not torch.equal(weights(resumed.policy), weights(old.policy))
    assert_same_run(tmp_path / "whole", tmp_path / "new")


def test_the_policy_is_released_gradually():
    assert [policy_share(steps, 100) for steps in (0, 100, 350, 1100, 5000)] == [0, 0, 0.25, 1, 1]
    assert policy_share(0, 0) == 1


def test_replay_is_first_filled_by_the_policy_and_not_at_random():
    old = build(TD3, {"hidden": (6,)})
    old.policy.head.mean.bias.detach().fill_(5)
    new = build(TD3, {"warmup_steps": 100}, init_from=old)
    new.learn(50, **QUIET)
    assert new.collector.rollout.action.min() > 1 and new.replay.sample(64).action.min() > 1


def test_a_stable_baselines_agent_keeps_its_statistics_through_an_update():
    env = VecNormalize(DummyVecEnv([lambda: gym.make("Pendulum-v1")]))
    model = stable_baselines3.PPO("MlpPolicy", env, n_steps=16, batch_size=16, n_epochs=1, device="cpu")
    model.learn(16)
    model.policy.action_net.weight.detach().mul_(30)
    agent = build(PPO, init_from=model)
    expected = model.predict(env.normalize_obs(OBS.numpy()), deterministic=True)[0]
    np.testing.assert_allclose(actions(agent.policy), expected, atol=1e-4)
    agent.learn(50, **QUIET)
    np.testing.assert_allclose(actions(agent.policy), expected, atol=0.05)


@pytest.mark.parametrize(
    ("first", "second", "arguments", "cause"),
    [
        (PPO, PPO, {"settings": {"memory": "gru"}}, "algo.memory is none, and this agent's gru"),
        (PPO, PPO, {"env": "MountainCarContinuous-v0"}, r"shape \(3,\), but MountainCarContinuous"),
        (PPO, PPO, {"wrappers": [{"RescaleAction": {"min_action": 0, "max_action": 1}}]}, "action space"),
        (PPO, PPO, {"wrappers": ["NormalizeObservation"]}, "other NormalizeObservation"),
        (DQN, PPO, {"env": "CartPole-v1"}, "dqn cannot start ppo"),
    ],
)
def test_a_mismatch_is_refused_by_name(first, second, arguments, cause):
    with pytest.raises(ConfigError, match=f"does not fit.*{cause}"):
        build(second, init_from=build(first, {"hidden": (6,)}), **arguments)


def test_a_run_is_not_resumed_from_another_origin(tmp_path):
    old = trained(PPO, tmp_path / "old")
    build(PPO, init_from=old.policy, run_dir=tmp_path / "new").learn(50, **QUIET)
    assert build(PPO, init_from=tmp_path / "old", run_dir=tmp_path / "new").steps == 50  # the same weights
    with pytest.raises(ConfigError, match="init_digest was"):
        build(PPO, init_from=build(PPO).policy, run_dir=tmp_path / "new")
    with pytest.raises(ConfigError, match="init_from was unset"):
        build(PPO, init_from=old.policy, run_dir=tmp_path / "old")


def test_the_command_line_starts_from_a_policy_with_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = trained(PPO, "2024.10", memory="gru")
    keys = ["env=Pendulum-v1", "env_kwargs.g=5", "num_envs=2", "algo.rollout_steps=4", "algo.epochs=1"]
    main(["train", *keys, "init_from=2024.10", "steps=8", "eval_episodes=0", "plot=false", "run_dir=new"])
    assert torch.equal(weights(load_policy("new")), weights(old.policy))


def test_a_search_begins_with_the_policies_of_an_earlier_one(tmp_path):
    def search(folder, **options):
        config = MapElites.Config(batch_size=8, **options.pop("settings", {}))
        return PolicySearch(MapElites, "Curling-v0", config, run_dir=tmp_path / folder, **options)

    old = search("old", settings={"hidden": (4,)})
    old.learn(32, **QUIET)
    new = search("new", init_from=tmp_path / "old", seed=1)
    new.learn(1, **QUIET)
    assert {*map(tuple, old.archive.genomes)} <= {*map(tuple, new.archive.genomes)}
    with pytest.raises(ConfigError, match=r"algo.hidden is \(4,\), not \(3,\)"):
        search("other", init_from=tmp_path / "old", settings={"hidden": (3,)})
    shutil.rmtree(tmp_path / "old")
    assert search("new", init_from=tmp_path / "old", seed=1).evaluations == new.evaluations
