import numpy as np
import pytest
import torch
from capture import assert_capturable, meta_env

from scoutrl.algos import BC, CQL, IQL, RLPD, TD3BC, CalQL, ReBRAC
from scoutrl.algos.offline import relabel
from scoutrl.core.datasets import Dataset
from scoutrl.envs import make
from scoutrl.rewards import EpisodicCount

CONTINUOUS, DISCRETE = "Pendulum-v1", "CartPole-v1"
OFFLINE = [(BC, DISCRETE), (TD3BC, CONTINUOUS), (ReBRAC, CONTINUOUS), (IQL, DISCRETE), (CQL, DISCRETE)]
ONLINE = [(IQL, CONTINUOUS), (CQL, CONTINUOUS), (CalQL, CONTINUOUS)]


def made_up(task):
    random, is_discrete = np.random.default_rng(0), task == DISCRETE
    actions = random.integers(2, size=12) if is_discrete else random.uniform(-2, 2, (12, 1))
    obs = random.uniform(-0.1, 0.1, (12, 3 + is_discrete))
    return Dataset.from_arrays(obs, actions, random.random(12), np.arange(12) % 4 == 3)


@pytest.fixture
def on_meta(tiny, monkeypatch):
    """An agent on tensors without values. Reading the dataset's rewards back is done before any graph."""
    monkeypatch.setattr("scoutrl.algos.offline.agent._WORK_PER_ITERATION", 4)
    monkeypatch.setattr("scoutrl.algos.sac._WORK_PER_ITERATION", 4)
    monkeypatch.setattr(relabel, "_require_finite", lambda experience: None)
    monkeypatch.setattr(CalQL, "_lower_bounds", lambda agent: (agent.experience.rewards, -1.0))

    def build(algo, task, settings):
        reward = None if algo is BC else EpisodicCount()
        as_array, env = torch.Tensor.numpy, meta_env(task, monkeypatch)
        monkeypatch.setattr(torch.Tensor, "numpy", as_array)  # the dataset is read on the host
        return tiny(algo, made_up(task), settings, env=env, reward=reward)

    return build


@pytest.mark.parametrize(("algo", "task"), OFFLINE)
def test_offline_updates_can_be_captured(algo, task, on_meta, monkeypatch):
    agent = on_meta(algo, task, {"holdout": 0.25})
    assert assert_capturable(agent, monkeypatch) == (2 if algo in (TD3BC, ReBRAC) else 1)


@pytest.mark.parametrize(("algo", "task"), ONLINE)
def test_playing_and_mixed_updates_can_be_captured(algo, task, on_meta, monkeypatch):
    agent = on_meta(algo, task, {"updates_per_step": 0.25})
    agent.go_online({})
    assert assert_capturable(agent, monkeypatch) == 2


def test_rlpd_can_be_captured(on_meta, monkeypatch):
    assert assert_capturable(on_meta(RLPD, CONTINUOUS, {"warmup_steps": 0}), monkeypatch) == 3


@pytest.mark.gpu
@pytest.mark.parametrize(("algo", "task"), [*OFFLINE, *ONLINE, (RLPD, CONTINUOUS)])
def test_graphs_learn_what_eager_execution_learns(algo, task, tiny):
    def weights(cuda_graphs):
        reward, env = None if algo is BC else EpisodicCount(), make(task, 4, device="cuda")
        agent = tiny(algo, made_up(task), {"cuda_graphs": cuda_graphs}, env=env, reward=reward)
        agent.learn(60, progress=False, **({"online_steps": 60} if (algo, task) in ONLINE else {}))
        return agent.policy.state_dict()

    torch.testing.assert_close(weights(True), weights(False), atol=1e-4, rtol=1e-3)


@pytest.mark.gpu
def test_a_run_moves_between_devices(tiny, tmp_path):
    for stage, device in enumerate(["cuda", "cpu", "cuda"]):
        agent = tiny(CalQL, made_up(CONTINUOUS), env=CONTINUOUS, device=device, run_dir=tmp_path)
        assert (
            agent.learn(20, online_steps=48 * stage, eval_episodes=1, progress=False)["steps"]
            == 20 + 48 * stage
        )
