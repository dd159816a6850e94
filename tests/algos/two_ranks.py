"""What each of two processes does under torchrun, for test_torchrun.py."""

import os
import signal

import torch

from scoutrl.algos import PPO, SAC
from scoutrl.cli.main import main
from scoutrl.core.errors import ConfigError
from scoutrl.envs import make
from scoutrl.rewards import EpisodicCount

WHOLE_BATCH = {"rollout_steps": 16, "minibatch_size": 128, "epochs": 3}
ONE_UPDATE = {"kernel": {}, "autograd": {"hidden": (16,)}}


def one_update(settings):
    agent = PPO("Pendulum-v1", PPO.Config(**WHOLE_BATCH, **settings), num_envs=8, device="cpu")
    agent.iterate(0.0)
    normalisers = agent.policy.preprocessor.state_dict(), agent.reward_scaler.moments.state_dict()
    return {
        "experience": (vars(agent.collector.rollout), agent.collector.extras),
        "learned": (agent.optimizer.flat, agent.optimizer.momentum, *normalisers),
    }


def weights_after(run_dir, stop_at=None):
    """Only the second process gets the signal."""
    config = PPO.Config(rollout_steps=8, epochs=1)
    agent = PPO("CartPole-v1", config, num_envs=4, reward=EpisodicCount(), run_dir=run_dir, device="cpu")
    iterate = agent.iterate

    def interrupted(progress):
        if agent.steps == stop_at and os.environ["RANK"] == "1":
            signal.raise_signal(signal.SIGTERM)
        return iterate(progress)

    agent.iterate = interrupted
    try:
        agent.learn(320, eval_episodes=1, progress=False)
    except SystemExit:
        return agent.steps
    return agent.optimizer.flat


def refusal(algorithm, **options):
    try:
        algorithm("CartPole-v1", **options).learn(1)
    except ConfigError as error:
        return str(error)


if __name__ == "__main__":
    found = {name: one_update(settings) for name, settings in ONE_UPDATE.items()}
    found["whole"], found["stopped at"] = weights_after("whole"), weights_after("resumed", stop_at=96)
    found["resumed"] = weights_after("resumed")
    found["first obs"] = PPO(make("CartPole-v1", 2, device="cpu")).collector.obs
    found["refusals"] = refusal(SAC), refusal(PPO, num_envs=5), refusal(PPO, seed=int(os.environ["RANK"]))
    main(["train", "env=CartPole-v1", "steps=1e5", "device=cpu", "run_dir=cartpole", "eval_episodes=20"])
    torch.save(found, f"rank{os.environ['RANK']}.pt")
