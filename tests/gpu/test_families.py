"""Each family of learners and rewards on a GPU.

A run with CUDA graphs must equal one without them, and one that was stopped and resumed. It must then go on
on the CPU. Change a case's arguments here to try another member of its family.
"""

import functools
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from scoutrl import algos, rewards
from scoutrl.algos import qd
from scoutrl.algos.collect import collect
from scoutrl.core.datasets import Dataset, load_dataset
from scoutrl.rewards.llm import Reply

pytestmark = pytest.mark.gpu

EXAMPLES = Path(__file__).parents[2] / "examples"
GRID, CARTPOLE, PENDULUM = "MiniGrid-DoorKey-5x5-v0", "CartPole-v1", "Pendulum-v1"
PROGRAM = """
def reward(s, action, prev, memory):
    memory["best"] = max(memory.get("best", 0.0), abs(s.cart_position))
    if abs(s.pole_angle) > 0.05:
        return memory["best"] - 1
    return np.clip(s.cart_position - prev.cart_position, -1, 1) + [0.1, 0.2][action]
"""
FACTORS = "def factors(s):\n    return {'angle': s.pole_angle, 'position': s.cart_position}"
SMALL = {
    algos.PPO: {"rollout_steps": 4, "minibatch_size": 16, "epochs": 1},
    algos.BARFI: {"rollout_steps": 4},
    algos.SAC: {"warmup_steps": 16, "updates_per_step": 0.125, "batch_size": 8, "buffer_size": 160},
    algos.IQL: {"batch_size": 8, "holdout": 0.2},
}
SMALL[algos.MOREC] = SMALL[algos.IQL] | {"buffer_size": 50}
SMALL[algos.GoExplore] = SMALL[algos.AdversarialSurprise] = SMALL[algos.PPO]
SMALL |= dict.fromkeys((algos.TD3, algos.TD7, algos.DrM, algos.DQN, algos.Residual), SMALL[algos.SAC])


def cartpole_data():
    random, steps = np.random.default_rng(0), np.arange(100)
    obs, reward = np.float32(random.normal(0, 0.1, (100, 4))), np.float32(random.normal(size=100))
    return Dataset.from_arrays(obs, steps % 2, reward, truncated=steps % 20 == 19)


def pendulum_data():
    values = np.float32(np.random.default_rng(0).uniform(-1, 1, (100, 5)))
    return Dataset.from_arrays(
        values[:, :3], values[:, 3:4], values[:, 4], truncated=np.arange(100) % 20 == 19
    )


def case(algo, env, reward=lambda: None, **settings):
    """A function that builds the agent."""

    def build(cuda_graphs=True, device="cuda", **options):
        config = algo.Config(**SMALL[algo] | settings, hidden=(8,), cuda_graphs=cuda_graphs)
        if algo in (algos.IQL, algos.MOREC):
            return algo(
                cartpole_data() if env == CARTPOLE else pendulum_data(),
                config,
                env=env,
                reward=reward(),
                device=device,
                **options,
            )
        return algo(env, config, reward=reward(), num_envs=4, device=device, **options)

    return build


def learned_rewards():
    return rewards.Sum(
        rewards.GAIL(cartpole_data(), hidden=(4,)),
        rewards.SuccessClassifier(cartpole_data(), hidden=(4,)),
        rewards.Explors(hidden=(4,)),
    )


def preferences():
    return rewards.Preferences(clip_steps=2, queries=8, queries_per_round=4, members=2, hidden=(4,))


class Approving:
    def complete(self, messages, *, seed=0):
        return Reply("Yes" if "went up" in messages[-1]["content"] else "No")

    def settings(self):
        return {"name": "approving"}


CASES = {
    "ppo": case(algos.PPO, GRID),
    "ppo-on-mujoco": case(algos.PPO, "Hopper-v5"),
    "ppo-gru": case(algos.PPO, CARTPOLE, memory="gru"),
    "ppo-lstm-intrinsic-head": case(algos.PPO, GRID, rewards.RND, memory="lstm", intrinsic_head=True),
    "barfi": case(
        algos.BARFI, CARTPOLE, lambda: rewards.Program(source="def reward(s): return -s.pole_angle")
    ),
    "sac": case(algos.SAC, PENDULUM, priority_exponent=0.6, n_step=3),
    "td3": case(algos.TD3, PENDULUM),
    "td7": case(algos.TD7, PENDULUM, target_every=2),
    "drm": case(algos.DrM, PENDULUM, perturb_every=20),
    "previous-step": case(algos.PPO, "RecurringBandits-v0", previous_step=True),
    "adversarial-surprise": case(algos.AdversarialSurprise, GRID, turn_steps=2),
    "morec": case(
        algos.MOREC,
        PENDULUM,
        model_hidden=(4,),
        model_epochs=1,
        model_steps=10,
        horizon=2,
        discriminator_updates=1,
    ),
    "residual": functools.partial(case(algos.Residual, PENDULUM), base=lambda obs: -obs[2:]),
    "privileged-actions": case(algos.PPO, runpy.run_path(str(EXAMPLES / "puck.py"))["Puck"]),
    "dqn": case(algos.DQN, CARTPOLE),
    "offline": case(algos.IQL, CARTPOLE),
    "bonuses": case(algos.PPO, GRID, lambda: rewards.Sum(rewards.Count(capacity=500), rewards.E3B())),
    "etd": case(algos.PPO, GRID, rewards.ETD),
    "go-explore": case(algos.GoExplore, CARTPOLE, run_steps=2, levels=1),
    "programs": case(algos.PPO, CARTPOLE, lambda: rewards.Program(source=PROGRAM)),
    "machine": case(algos.PPO, CARTPOLE, lambda: rewards.Machine(["s.pole_angle > 0", "s.pole_angle < 0"])),
    "oni": case(algos.PPO, CARTPOLE, lambda: rewards.ONI("move", Approving(), wait=True)),
    "learned-from-examples": case(algos.PPO, CARTPOLE, learned_rewards),
    "learned-from-preferences": case(algos.PPO, CARTPOLE, preferences),
    "learned-decomposition": case(algos.PPO, CARTPOLE, lambda: rewards.LaRe(source=FACTORS, hidden=(4,))),
}


def train(agent, steps=64, stop=None):
    """The policy's weights and the last row of metrics. Training ends early after `stop` rows."""
    rows = []

    def note(row):
        rows.append({name: value for name, value in row.items() if "second" not in name})
        return len(rows) == stop

    with agent:
        agent.learn(steps, eval_episodes=0, log_every=1, callback=note, progress=False)
    return {name: value.cpu() for name, value in agent.policy.state_dict().items()}, rows[-1]


@pytest.mark.parametrize("name", CASES)
def test_graphs_eager_execution_and_a_resumed_run_agree(name, tmp_path, is_gpu_real, monkeypatch):
    monkeypatch.setattr("scoutrl.algos.offline.dynamics._UPDATES_IN_AN_EPOCH", 1)
    build = CASES[name]
    weights, metrics = train(build())
    eager_weights, eager_metrics = train(build(cuda_graphs=False))
    train(build(run_dir=tmp_path), stop=1)
    resumed_weights, _ = train(build(run_dir=tmp_path))

    tolerance = 1e-3 if is_gpu_real else 0  # a GPU's atomic sums have no fixed order
    torch.testing.assert_close(eager_weights, weights, atol=tolerance, rtol=tolerance)
    torch.testing.assert_close(resumed_weights, weights, atol=tolerance, rtol=tolerance)
    assert eager_metrics == pytest.approx(metrics, abs=10 * tolerance, rel=10 * tolerance, nan_ok=True)
    _, later = train(build(run_dir=tmp_path, device="cpu"), metrics["steps"] + 1)
    assert later["steps"] > metrics["steps"]


SEARCHES = {
    "serene": (qd.SERENE, "Curling-v0", {"max_steps": 10}, {"population": 20}),
    "taxons": (
        qd.TAXONS,
        "Curling-v0",
        {"max_steps": 10},
        {"frame_size": 16, "channels": (4, 4), "epochs": 1, "population": 20},
    ),
    "dcrl": (
        algos.DCRLME,
        PENDULUM,
        {"max_episode_steps": 3},
        {
            "batch_size": 20,
            "hidden": (4,),
            "critic_hidden": (4,),
            "critic_updates": 2,
            "child_updates": 1,
            "buffer_size": 200,
        },
    ),
    "map-elites-on-mujoco": (qd.MapElites, "Swimmer-v5", {"max_episode_steps": 3}, {"batch_size": 20}),
}


@pytest.mark.parametrize("name", SEARCHES)
def test_a_qd_search_moves_between_devices(name, tmp_path):
    method, env, env_kwargs, settings = SEARCHES[name]
    done = 0
    for device in ("cuda", "cpu", "cuda"):
        options = {"env_kwargs": env_kwargs, "run_dir": tmp_path, "device": device}
        with qd.PolicySearch(method, env, method.Config(**settings), **options) as search:
            assert search.evaluations == done
            search.learn(done + 20, eval_episodes=1, progress=False)
            assert search.evaluations >= done + 20
            done = search.evaluations


def test_a_policy_on_the_gpu_is_evaluated_saved_and_recorded(tmp_path):
    agent = CASES["ppo-gru"]()
    agent.learn(32, progress=False)
    agent.policy.save(tmp_path / "policy.pt")
    on_cpu, obs = algos.load_policy(tmp_path / "policy.pt"), np.full(4, 0.01, np.float32)
    assert agent.policy.act(obs) == on_cpu.act(obs)
    assert algos.evaluate(agent.policy, CARTPOLE, 2).mean >= 8
    pytest.importorskip("minari")
    collect(agent.policy, CARTPOLE, tmp_path / "data.npz", steps=20)
    assert len(load_dataset(tmp_path / "data.npz")) >= 20


@pytest.mark.parametrize("name", ["bonuses", "programs"])
def test_nothing_strays_to_the_first_gpu(name):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    agent = CASES[name](device="cuda:1")
    assert train(agent, 48)[1]["steps"] > 0 and agent.device == torch.device("cuda:1")
