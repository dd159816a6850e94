"""Settings that cannot fit in memory are refused by name, before they are built."""

from types import SimpleNamespace

import psutil
import pytest

from scoutrl.algos import PPO, SAC, qd
from scoutrl.core import ConfigError
from scoutrl.rewards import RND

HUGE = (16_384,) * 8
CASES = {
    "native batch": (lambda: PPO("CartPole-v1", num_envs=10**7), "num_envs"),
    "native rollout": (lambda: PPO("CartPole-v1", num_envs=10**6), "num_envs"),
    "MuJoCo batch": (lambda: PPO("Hopper-v5", num_envs=10**7), "num_envs"),
    "Gymnasium batch": (lambda: SAC("Acrobot-v1", num_envs=10**7), "num_envs"),
    "long rollout": (lambda: PPO("CartPole-v1", PPO.Config(rollout_steps=10**6)), "algo.rollout_steps"),
    "PPO's layers": (lambda: PPO("CartPole-v1", PPO.Config(hidden=HUGE)), "algo.hidden"),
    "SAC's layers": (lambda: SAC("Pendulum-v1", SAC.Config(hidden=HUGE)), "algo.hidden"),
    "a reward's layers": (lambda: PPO("CartPole-v1", reward=RND(hidden=HUGE)), "reward.hidden"),
    "a search's layers": (
        lambda: qd.PolicySearch(qd.SERENE, "CartPole-v1", qd.SERENE.Config(hidden=HUGE)),
        "algo.hidden",
    ),
    "n_step": (lambda: SAC("Pendulum-v1", SAC.Config(n_step=10**9)), "algo.n_step"),
    "batch_size": (lambda: SAC("Pendulum-v1", SAC.Config(batch_size=10**7)), "algo.batch_size"),
    "buffer_size": (lambda: SAC("Pendulum-v1", SAC.Config(buffer_size=10**8)), "algo.buffer_size"),
}


@pytest.mark.parametrize("name", CASES)
def test_what_exceeds_one_free_gibibyte_is_refused(name, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2**30))
    build, setting = CASES[name]
    with pytest.raises(ConfigError, match=f"GiB .* Lower .*{setting}"):
        build()
