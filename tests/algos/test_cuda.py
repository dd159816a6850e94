import pytest
import torch
from gpu_support import simulating

from scoutrl.algos import PPO, evaluate
from scoutrl.core.tree import tree_map
from scoutrl.rewards import EpisodicCount, PotentialShaping, Sum

SMALL = {"rollout_steps": 3, "minibatch_size": 8, "epochs": 1}
TASKS = ["MiniGrid-DoorKey-5x5-v0", "Pendulum-v1"]


def shaped():
    return Sum(EpisodicCount(), PotentialShaping("step_count", weight=0.01))


@pytest.mark.gpu
@pytest.mark.parametrize("task", TASKS)
def test_graphs_learn_what_eager_execution_learns(task):
    def weights(cuda_graphs):
        config = PPO.Config(**SMALL, cuda_graphs=cuda_graphs)
        agent = PPO(task, config, reward=shaped(), num_envs=16, device="cuda")
        agent.learn(6 * agent.steps_per_iteration, progress=False)
        return agent.optimizer.flat

    torch.testing.assert_close(weights(True), weights(False), atol=1e-4, rtol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("task", TASKS)
def test_an_update_on_the_gpu_equals_one_on_the_cpu(task):
    config = PPO.Config(rollout_steps=16, minibatch_size=256, epochs=1, hidden=(32, 32), activation="tanh")
    cpu, gpu = agents = [PPO(task, config, num_envs=16, device=device) for device in ("cpu", "cuda")]
    for agent in agents:
        agent._collect()
    gpu.collector.rollout.map(torch.Tensor.copy_, cpu.collector.rollout)
    tree_map(torch.Tensor.copy_, gpu.collector.extras, cpu.collector.extras)
    for agent in agents:
        agent._score_rollout()
        agent._learn_from_rollout()
    torch.testing.assert_close(gpu.optimizer.momentum.cpu(), cpu.optimizer.momentum, atol=1e-5, rtol=1e-2)


@pytest.mark.gpu(only="real")
@pytest.mark.parametrize(("task", "target"), [("CartPole-v1", 475), ("MiniGrid-DoorKey-8x8-v0", 0.93)])
def test_the_gpu_presets_learn(task, target):
    agent = PPO(task, device="cuda")
    agent.learn(progress=False)
    assert evaluate(agent.policy, task).mean >= target


@pytest.mark.parametrize("task", simulating(["Acrobot-v1"], ["CartPole-v1", "Hopper-v5", "Acrobot-v1"]))
def test_a_run_moves_between_devices(task, tmp_path):
    for stage, device in enumerate(["cuda", "cpu", "cuda", "cuda"], start=1):
        agent = PPO(task, PPO.Config(**SMALL), num_envs=4, device=device, run_dir=tmp_path)
        assert agent.steps == 48 * (stage - 1)
        agent.learn(48 * stage, eval_episodes=1, progress=False)
