"""A bounded correction on a frozen policy or a controller."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from runs import assert_identical, assert_same_run

from scoutrl.algos import PPO, SAC, Residual, evaluate, export_policy, load_policy
from scoutrl.algos.residual_base.env import BASE_ACTION
from scoutrl.cli.main import main
from scoutrl.core import ConfigError, StorageError, TrainingError

QUIET = {"eval_episodes": 0, "progress": False}
TINY = {"hidden": (8,), "batch_size": 8, "warmup_steps": 20, "buffer_size": 500, "updates_per_step": 0.1}
FIXTURE = Path(__file__).parents[1] / "fixtures" / "v2" / "policy" / "residual.pt"


class Echo(gym.Env):
    """The best action is the observation."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}

    def draw(self):
        self.target = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.target.copy()

    def step(self, action):
        reward, self.steps = -abs(float(action[0] - self.target[0])), self.steps + 1
        return self.draw(), reward, False, self.steps == 3, {}


class Clock:
    """A controller with memory: its action tells how often it has been asked in this episode."""

    def reset(self):
        self.calls = 0

    def __call__(self, observation):
        self.calls += 1
        return [0.25 * self.calls]


def damper(observation):
    return -0.1 * observation[2:]


def residual(base, env="Pendulum-v1", algo=None, **options):
    return Residual(
        env, Residual.Config(**TINY | (algo or {})), base=base, num_envs=2, device="cpu", **options
    )


def ppo(**settings):
    agent = PPO("Pendulum-v1", PPO.Config(hidden=(4,), rollout_steps=8, **settings), num_envs=2, device="cpu")
    with torch.no_grad():
        agent.policy.head.layer.weight *= 300
    return agent


def shaken(policy):
    torch.nn.init.normal_(policy.head.layer.weight, generator=torch.Generator().manual_seed(0))
    return policy


@pytest.mark.parametrize("memory", ["none", "gru"])
def test_it_equals_its_base_until_it_learns_and_never_changes_that(memory):
    base = ppo(memory=memory).policy
    agent = residual(base, algo={"updates_per_step": 10, "warmup_steps": 0})
    assert evaluate(agent.policy, "Pendulum-v1", 2).returns == evaluate(base, "Pendulum-v1", 2).returns
    agent.learn(110, **QUIET)
    assert agent.policy.head.layer.weight.any()
    assert_identical(dict(agent.policy.base.state_dict()), dict(base.state_dict()))


def test_it_undoes_an_offset_even_at_a_bound_and_within_its_limit():
    settings = {"hidden": (32,), "batch_size": 64, "updates_per_step": 4, "lr": 0.01, "gamma": 0, "n_step": 1}
    settings |= {"actor_lr_fraction": 1, "warmup_steps": 100}
    agent = residual(lambda obs: obs + 0.4 if obs < 0.5 else [5.0], Echo, settings, critic_warmup_steps=20)
    agent.learn(700, **QUIET)
    assert [agent.policy.act([each])[0] for each in (-0.8, 0.0)] == pytest.approx([-0.8, 0.0], abs=0.1)
    assert 2 - 0.3 * 2 <= agent.policy.act([0.9])[0] < 1.5


@pytest.mark.parametrize("base", [Clock, Clock(), Clock().__call__])
def test_a_controller_is_asked_once_a_step_and_time_limits_get_its_next_action(base):
    agent, seen = residual(base, Echo), []
    for _ in range(5):
        agent.collector.collect(agent._online._act)
        step = agent.collector.rollout
        seen.append([2 * each[BASE_ACTION][0, 1].item() for each in (step.fields, step.next_fields)])
        evaluate(agent.policy, Echo, 1)
    assert seen == [[0.25, 0.5], [0.5, 0.75], [0.75, 1.0], [0.25, 0.5], [0.5, 0.75]]
    assert [agent.policy.act([0.0])[0] for _ in range(2)] == [0.25, 0.5]
    agent.policy.reset()
    assert agent.policy.act([0.0])[0] == 0.25


def test_a_run_holds_its_base_and_resumes_without_the_file(tmp_path):
    ppo(memory="gru").policy.save(file := tmp_path / "base.pt")
    residual(file, run_dir=tmp_path / "whole").learn(500, **QUIET)
    residual(file, run_dir=tmp_path / "parts").learn(500, callback=lambda row: True, **QUIET)
    file.unlink()
    residual(file, run_dir=tmp_path / "parts").learn(500, **QUIET)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
    with pytest.raises(ConfigError, match="other settings"):
        residual(ppo().policy, run_dir=tmp_path / "parts")


def test_its_file_and_its_export_hold_the_base(tmp_path):
    policy = shaken(residual(ppo(memory="gru")).policy)
    policy.save(tmp_path / "policy.pt")
    loaded = load_policy(tmp_path / "policy.pt")
    assert evaluate(loaded, "Pendulum-v1", 1).returns == evaluate(policy, "Pendulum-v1", 1).returns
    assert export_policy(loaded, tmp_path / "policy.pt2").exists()  # only if it acts as the policy does


def test_the_stored_format(tmp_path):
    policy = load_policy(shutil.copy(FIXTURE, tmp_path))
    assert policy.act([1.0, 0.0, 0.5]) == pytest.approx([-1.012434], abs=1e-5)


def test_a_named_controller_on_the_command_line(tmp_path, capsys, monkeypatch):
    (tmp_path / "my_controller.py").write_text("def damper(obs):\n    return -0.1 * obs[2:]\n")
    monkeypatch.syspath_prepend(tmp_path)
    run = tmp_path / "run"
    keys = ["algo=residual", "env=Pendulum-v1", "base=my_controller:damper", f"run_dir={run}", "plot=false"]
    main(["train", *keys, "steps=50", "eval_episodes=1", "device=cpu"])
    main(["eval", f"run={run}", "episodes=1"])
    assert "over 1 episodes" in capsys.readouterr().out
    (tmp_path / "slow.py").write_text("def reward(s):\n    return -abs(s.angular_velocity)\n")
    main(["compare", f"run={run}", f"rewards=[task,{tmp_path / 'slow.py'}]", "episodes=2"])
    assert (run / "comparison.json").exists()
    with pytest.raises(ConfigError, match="a residual policy itself"):
        residual(run)
    assert load_policy(run, base=damper).act([1.0, 0.0, 3.0]) == pytest.approx([-0.3])
    with pytest.raises(ConfigError, match="whose code it lacks"):
        load_policy(run)
    with pytest.raises(ConfigError, match="an export cannot hold"):
        export_policy(load_policy(run, base=damper), tmp_path / "policy.pt2")


def test_a_resumed_run_keeps_its_critic_warmup(tmp_path):
    residual(damper, run_dir=tmp_path, critic_warmup_steps=100).learn(2, **QUIET)
    resumed = residual(damper, run_dir=tmp_path)
    resumed.anneal(0.0)
    full_rate = resumed.config.actor_lr_fraction * resumed.config.lr
    assert resumed.actor_optimizer.lr.item() == pytest.approx(full_rate * max(resumed.steps - 100, 0) / 1000)
    assert resumed.settings()["critic_warmup_steps"] == 100
    with pytest.raises(ConfigError, match="critic_warmup_steps"):
        residual(damper, run_dir=tmp_path, critic_warmup_steps=5)


def test_a_fresh_start_reads_its_base_before_the_old_run_is_moved(tmp_path):
    run = tmp_path / "run"
    old = PPO("Pendulum-v1", PPO.Config(hidden=(4,), rollout_steps=8), num_envs=2, device="cpu", run_dir=run)
    old.learn(16, **QUIET)
    with pytest.raises((ConfigError, StorageError), match="mistyped"):
        residual(tmp_path / "mistyped", run_dir=run, fresh=True)
    assert list(tmp_path.iterdir()) == [run]
    new = residual(run, run_dir=run, fresh=True)
    assert new.policy.act([1.0, 0, 0]) == pytest.approx(old.policy.act([1.0, 0, 0]))


def test_a_controller_with_memory_resumes_with_new_episodes(tmp_path, caplog):
    residual(Clock, run_dir=tmp_path).learn(2, **QUIET)
    resumed = residual(Clock, run_dir=tmp_path)
    assert resumed._with_base.action.flatten().tolist() == [0.125, 0.125]
    assert "A controller with memory cannot save its state" in caplog.text


def test_a_warm_start_needs_the_same_base():
    base = ppo().policy
    old = residual(base)
    shaken(old.policy)
    assert residual(base, init_from=old).policy.act([1.0, 0, 0]) == old.policy.act([1.0, 0, 0])
    with pytest.raises(ConfigError, match="corrects another base"):
        residual(shaken(ppo().policy), init_from=old)
    assert residual(damper, init_from=residual(damper)).policy.act([1.0, 0, 3]) == pytest.approx([-0.3])
    with pytest.raises(ConfigError, match="corrects another base"):
        residual(Clock, init_from=residual(damper))
    with pytest.raises(ConfigError, match="only algo=residual can start from"):
        SAC("Pendulum-v1", init_from=old)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: residual(None), ConfigError, "Say which"),
        (lambda: residual(3), ConfigError, "base must be a run directory"),
        (lambda: residual("math:flor"), ConfigError, "Did you mean"),
        (lambda: residual(damper, "CartPole-v1"), ConfigError, "takes only Box actions"),
        (lambda: residual(ppo(), "MountainCarContinuous-v0"), ConfigError, "base does not fit"),
        (lambda: residual(residual(damper).policy), ConfigError, "a residual policy itself"),
        (lambda: residual(damper, algo={"hindsight": 0.8}), ConfigError, "for the real goals only"),
        (lambda: residual(PPO), ConfigError, "Give an instance"),
        (lambda: residual(lambda obs: obs), ConfigError, r"shape \(1,\)"),
        (lambda: residual(lambda obs: None), ConfigError, "got None"),
        (lambda: residual(lambda obs: np.nan), TrainingError, "not finite"),
    ],
)
def test_mistakes_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()
