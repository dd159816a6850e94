import numpy as np
import pytest
import torch

from scoutrl.algos import BC, CQL, IQL, RLPD, TD3BC, CalQL, ReBRAC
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


@pytest.mark.gpu
@pytest.mark.parametrize(("algo", "task"), [*OFFLINE, *ONLINE, (RLPD, CONTINUOUS)])
def test_graphs_learn_what_eager_execution_learns(algo, task, tiny):
    settings = {"updates_per_step": 0.125} if algo is RLPD or (algo, task) in ONLINE else {}

    def weights(cuda_graphs):
        reward, env = None if algo is BC else EpisodicCount(), make(task, 4, device="cuda")
        agent = tiny(algo, made_up(task), {"cuda_graphs": cuda_graphs} | settings, env=env, reward=reward)
        steps = 60 if algo is RLPD else 8  # RLPD counts steps of the environment, and the others updates
        agent.learn(steps, progress=False, **({"online_steps": 12} if (algo, task) in ONLINE else {}))
        return agent.policy.state_dict()

    torch.testing.assert_close(weights(True), weights(False), atol=1e-4, rtol=1e-3)


@pytest.mark.gpu(only="real")
def test_a_run_moves_between_devices(tiny, tmp_path):
    for stage, device in enumerate(["cuda", "cpu", "cuda"]):
        agent = tiny(CalQL, made_up(CONTINUOUS), env=CONTINUOUS, device=device, run_dir=tmp_path)
        assert (
            agent.learn(20, online_steps=48 * stage, eval_episodes=1, progress=False)["steps"]
            == 20 + 48 * stage
        )
