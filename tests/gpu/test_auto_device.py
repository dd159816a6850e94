"""What `device=auto` picks on a machine with a GPU."""

import logging
import re
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from scoutrl.algos import IQL, PPO, SAC, evaluate, qd
from scoutrl.core import ConfigError
from scoutrl.core.datasets import Dataset
from scoutrl.envs import make
from scoutrl.envs.device_choice import choose_device

README = Path(__file__).parents[2] / "README.md"


@pytest.fixture
def without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba_cuda", None)


@pytest.fixture
def with_the_extra():
    pytest.importorskip("numba_cuda")


@pytest.fixture
def said(caplog):
    """The lines about `device=auto` so far."""
    caplog.set_level(logging.INFO, "scoutrl")
    return lambda: [line for line in caplog.messages if "device=auto" in line]


def observing(space):
    class Still(gym.Env):
        observation_space, action_space = space, gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.zeros(space.shape, space.dtype), {}

        def step(self, action):
            return self.reset()[0], 0.0, True, False, {}

    return Still


def data():
    return Dataset.from_arrays(np.eye(4, dtype=np.float32), np.arange(4) % 2, np.ones(4), np.ones(4, bool))


def sac(env, **settings):
    return SAC(env, SAC.Config(buffer_size=100, **settings))


IMAGES, WIDE = gym.spaces.Box(0, 255, (16, 16, 3), np.uint8), gym.spaces.Box(-1, 1, (3000,))
ON_THE_HOST, LARGE = "cpu: the task steps on the host", "cuda: the networks are large"
CHOICES = {
    "ppo, native": (lambda: PPO("CartPole-v1"), "cuda: the task's kernel"),
    "ppo, MuJoCo": (lambda: PPO("Hopper-v5"), ON_THE_HOST),
    "ppo, Gymnasium": (lambda: PPO("Acrobot-v1", num_envs=2), ON_THE_HOST),
    "ppo, Gymnasium by choice": (lambda: PPO("CartPole-v1", backend="gymnasium", num_envs=2), ON_THE_HOST),
    "ppo, wide layers": (lambda: PPO("Hopper-v5", PPO.Config(hidden=(512, 512))), LARGE),
    "ppo, wide observations": (lambda: PPO(observing(WIDE)), LARGE),
    "ppo, images": (lambda: PPO(observing(IMAGES)), LARGE),
    "ppo, memory": (lambda: PPO("Hopper-v5", PPO.Config(memory="gru")), LARGE),
    "ppo, own encoder": (lambda: PPO("Hopper-v5", encoder=torch.nn.Flatten()), LARGE),
    "sac, small": (lambda: sac("Pendulum-v1"), "cpu: each step is hundreds of small kernels"),
    "sac, the paper's": (lambda: sac("Hopper-v5"), LARGE),
    "sac, fast": (lambda: sac("Hopper-v5", preset="fast"), ON_THE_HOST),
    "offline": (lambda: IQL(data()), "cuda: learning from a dataset"),
    "qd, native": (lambda: qd.PolicySearch(qd.MapElites, "CartPole-v1"), "cuda: the task's kernel"),
    "qd, MuJoCo": (lambda: qd.PolicySearch(qd.MapElites, "Swimmer-v5"), ON_THE_HOST),
    "make, native": (lambda: make("CartPole-v1", device="auto"), "cuda: the task's kernel"),
    "make, MuJoCo": (lambda: make("Hopper-v5", device="auto"), ON_THE_HOST),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", CHOICES)
def test_auto_picks_a_device_and_says_why_once(name, said, with_the_extra):
    build, choice = CHOICES[name]
    with build() as built:
        assert built.device.type == choice.partition(":")[0]
    (line,) = said()
    assert line.startswith(f"device=auto chose {choice}")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["ppo, native", "sac, small", "qd, native", "make, native"])
def test_without_the_extra_a_native_task_stays_on_the_cpu(name, said, without_the_extra):
    with CHOICES[name][0]() as built:
        assert built.device.type == "cpu"
    (line,) = said()
    assert "`cuda` extra" in line


@pytest.mark.gpu
def test_large_networks_and_warp_need_no_extra(without_the_extra):
    assert sac("Hopper-v5").device.type == choose_device("auto", "warp").type == "cuda"


@pytest.mark.gpu
def test_a_named_device_is_never_overruled(said):
    assert PPO("Hopper-v5", device="cuda").device.type == "cuda"
    assert PPO("CartPole-v1", device="cpu").device.type == "cpu"
    assert not said()


def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_refused(said):
    assert choose_device("auto", "native").type == "cpu" and re.search("no GPU|no CUDA", said()[0])
    with pytest.raises(ConfigError, match=r"no GPU|no CUDA"):
        choose_device("cuda", "native")


@pytest.mark.gpu
def test_a_resumed_run_is_judged_by_its_own_settings_and_backend(tmp_path, with_the_extra):
    small = {"rollout_steps": 2, "epochs": 1}
    runs = {
        "cuda": ("Hopper-v5", PPO.Config(**small, hidden=(512, 512)), "auto"),
        "cpu": ("CartPole-v1", PPO.Config(**small), "gymnasium"),
    }
    for device, (task, config, backend) in runs.items():
        with PPO(task, config, backend=backend, num_envs=2, run_dir=tmp_path / device) as agent:
            agent.learn(4, eval_episodes=0, progress=False)
        with PPO(task, run_dir=tmp_path / device) as resumed:
            assert (resumed.steps, resumed.device.type) == (4, device)


@pytest.mark.gpu
@pytest.mark.parametrize(("extra", "device"), [("with_the_extra", "cuda"), ("without_the_extra", "cpu")])
def test_the_readmes_example_runs(extra, device, is_gpu_real, request, tmp_path, monkeypatch):
    request.getfixturevalue(extra)
    monkeypatch.chdir(tmp_path)
    example, names = re.search(r"```python\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)[1], {}
    if not is_gpu_real:  # two iterations, the second from graphs; all of them take the simulator 25 s
        assert "learn(100_000)" in example
        example = example.replace("learn(100_000)", "learn(4_000)")
    exec(example, names)
    agent = names["agent"]
    assert agent.device.type == device and (tmp_path / "policy.pt").exists()
    assert agent.steps_per_iteration == 2048  # a wider batch would make too few updates in that budget
    if is_gpu_real:
        assert evaluate(agent.policy, "CartPole-v1").mean > 400
