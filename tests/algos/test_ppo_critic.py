"""What only PPO's value network has (fields, and a size of its own), and the limit on an update's KL."""

import functools

import numpy as np
import pytest
import torch
from runs import assert_identical
from toy_envs import HiddenWage

from scoutrl.algos import PPO, load_policy
from scoutrl.core import ConfigError
from scoutrl.core.policy.value_function import ValueFunction
from scoutrl.rewards import EpisodicCount


# Cut by a time limit, the wage would be paid for ever. The next episode's wage would give 0.5 and 1.5.
@pytest.mark.parametrize(("terminate", "values"), [(True, [0, 1]), (False, [0, 2])])
def test_the_critic_learns_from_a_hidden_field_and_bootstraps_from_the_final_one(terminate, values, tmp_path):
    config = PPO.Config(critic_fields=["wage"], gamma=0.5, rollout_steps=8, lr=3e-3, entropy_weight=0.01)
    with PPO(functools.partial(HiddenWage, terminate), config, num_envs=8, run_dir=tmp_path) as agent:
        assert agent.learn(1500, progress=False, eval_episodes=1)["gradient"] == "fused kernel"
    value, obs = ValueFunction.load(tmp_path), torch.zeros(2, 1)
    assert value(obs, {"wage": torch.tensor([0.0, 1.0])}).tolist() == pytest.approx(values, abs=0.1)
    with pytest.raises(ConfigError, match="also needs the fields wage"):
        value(obs)
    assert load_policy(tmp_path / "policy.pt").act(np.zeros(1, np.float32)) in (0, 1)


@pytest.mark.parametrize("more", [{}, {"memory": "gru"}, {"intrinsic_head": True}], ids=str)
def test_a_run_with_critic_fields_resumes_exactly(more, tmp_path):
    def train(folder, **options):
        config = PPO.Config(
            critic_fields=["pole_angle"], critic_hidden=[128], rollout_steps=8, epochs=2, **more
        )
        reward = EpisodicCount() if more.get("intrinsic_head") else None
        with PPO("CartPole-v1", config, num_envs=4, reward=reward, run_dir=tmp_path / folder) as agent:
            agent.learn(96, progress=False, eval_episodes=0, log_every=1, **options)
            return agent.optimizer.flat, agent.critic_fields.state_dict()

    def interrupt(row):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train("stopped", callback=interrupt, checkpoint_seconds=0)
    assert_identical(train("stopped"), train("whole"))


def test_mistakes_are_named():
    with pytest.raises(ConfigError, match=r"algo.critic_fields asks for the field 'pole_angel'.*pole_angle"):
        PPO("CartPole-v1", PPO.Config(critic_fields=["pole_angel"]))
    with pytest.raises(ConfigError, match=r"each entry of algo.critic_hidden must be at least 1"):
        PPO.Config(critic_hidden=[0])


def test_an_update_ends_at_the_first_minibatch_past_the_target_kl():
    def gradient_steps_and_move(target_kl):
        config = PPO.Config(target_kl=target_kl, lr=3e-3, rollout_steps=32, minibatch_size=128, epochs=40)
        agent = PPO("Pendulum-v1", config, num_envs=4, device="cpu")
        moved = agent.iterate(0.0)["approx_kl"]
        batch, sequences, _ = agent._prepare_batch()
        return agent.optimizer.count, moved, agent._gradient(batch, torch.arange(128), sequences)[1]()

    assert gradient_steps_and_move(0)[0] == gradient_steps_and_move(1000)[0] == 40
    count, last_seen, final = gradient_steps_and_move(0.002)
    assert 1 < count < 40 and last_seen > 0.003
    assert final["approx_kl"] == pytest.approx(last_seen.item(), rel=0.01)  # that minibatch took no step
