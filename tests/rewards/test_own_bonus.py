import torch
from runs import assert_same_run

from scoutrl.algos import PPO

CONFIG = PPO.Config(rollout_steps=8, epochs=1, hidden=(8,), intrinsic_head=True)


def agent_with(bonus, run_dir=None):
    options = {"num_envs": 8, "device": "cpu", "env_kwargs": {"max_episode_steps": 12}}
    return PPO("MountainCar-v0", CONFIG, reward=bonus, task_weight=0, run_dir=run_dir, **options)


def test_it_learns_feeds_the_second_head_and_forgets_ended_episodes(example):
    agent, rows = agent_with(bonus := example("own_bonus").Surprise()), []
    head = agent.critic.value.weight[1].clone()
    agent.learn(1920, progress=False, callback=rows.append)
    assert rows[-1]["surprise/loss"] < rows[0]["surprise/loss"] / 10 and rows[-1]["reward/surprise"] > 0
    assert bonus.stream == "intrinsic" and not torch.equal(agent.critic.value.weight[1], head)
    assert not bonus.memory.any() and agent.collector.rollout.note[-1].any()


def test_it_resumes_bit_for_bit(example, tmp_path):
    for name, callback in (("whole", None), ("cut", lambda row: True), ("cut", None)):
        agent = agent_with(example("own_bonus").Surprise(), tmp_path / name)
        agent.learn(256, eval_episodes=0, callback=callback, progress=False)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
