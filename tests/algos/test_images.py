import functools

import numpy as np
import pytest
import torch
from runs import assert_same_run
from tensor_env import Busy
from toy_envs import Film, Match, picture

from scoutrl.algos import PPO, SAC, evaluate
from scoutrl.core import ConfigError
from scoutrl.core.tree import tree_items
from scoutrl.rewards import EpisodicCount

SETTINGS = {
    PPO: {"rollout_steps": 8, "minibatch_size": 16, "epochs": 2, "lr": 2e-3, "hidden": (16,)},
    SAC: {
        "batch_size": 16,
        "warmup_steps": 48,
        "updates_per_step": 0.25,
        "lr": 3e-3,
        "hidden": (16,),
        "buffer_size": 2000,
        "initial_temperature": 0.1,
    },
}


def agent_for(algorithm, env, run_dir=None, reward=None, **settings):
    config = algorithm.Config(**SETTINGS[algorithm] | settings)
    return algorithm(
        env, config, reward=reward, run_dir=run_dir, **{} if isinstance(env, Busy) else {"num_envs": 4}
    )


@pytest.mark.parametrize(
    ("algorithm", "observations", "settings"),
    [
        (PPO, "image", {}),
        (PPO, "grey", {"image_encoder": "residual", "frame_stack": 2}),
        (PPO, "cue_in_image", {"memory": "gru"}),
        (PPO, "cue_beside_image", {}),
        (PPO, "image", {"encoder": "flat"}),
        (SAC, "channels_first", {"frame_stack": 2}),
        (SAC, "cue_in_image", {"image_encoder": "residual"}),
    ],
)
def test_a_cue_in_or_beside_an_image_is_learned(algorithm, observations, settings):
    task = functools.partial(Match, observations)
    agent = agent_for(algorithm, task, **settings)
    agent.learn(800, progress=False)
    for seed in range(6):
        env = task()
        agent.policy.reset()
        assert env.step(agent.policy.act(env.reset(seed=seed)[0]))[1] == 1


def test_channels_first_and_last_train_alike():
    agents = [agent_for(PPO, functools.partial(Match, kind)) for kind in ("image", "channels_first")]
    for agent in agents:
        agent.learn(32, progress=False)
    torch.testing.assert_close(*(agent.optimizer.flat for agent in agents), atol=1e-4, rtol=0)


def stack_at(time):
    """What a stack of three shows of `Film` after `time` steps."""
    return [max(0, time - 1), time, time + 1]


def brightness(stacks):
    assert stacks.dtype == torch.uint8
    return stacks[..., 0, 0, 0].tolist()


def test_a_rollouts_stacks_never_mix_episodes_and_the_last_successor_keeps_its_own():
    agent = agent_for(PPO, functools.partial(Film, length=3), frame_stack=3)
    agent.learn(64, progress=False)
    rollout, times = agent.collector.rollout, [step % 3 for step in range(8, 16)]
    assert brightness(rollout.obs[:, 0]) == [stack_at(time) for time in times]
    assert brightness(rollout.next_obs[:, 0]) == [stack_at(time + 1) for time in times]


def test_replay_holds_the_same_stacks_as_bytes_also_across_a_resume(tmp_path):
    for steps in (48, 96):  # the first stops in the middle of an episode
        agent = agent_for(SAC, Film, tmp_path, frame_stack=3)
        agent.learn(steps, eval_episodes=0, progress=False)
    batch = agent.replay.sample(500)
    pairs = {
        (*before, *after) for before, after in zip(*map(brightness, (batch.obs, batch.next_obs)), strict=True)
    }
    assert pairs == {(*stack_at(time), *stack_at(time + 1)) for time in range(5)}


def test_act_stacks_frames_as_training_does():
    policy, env, seen = agent_for(PPO, Film, frame_stack=3).policy, Film(), []
    policy.preprocessor.register_forward_pre_hook(lambda module, inputs: seen.extend(brightness(*inputs)))
    for _ in range(2):
        policy.reset()
        observation, _ = env.reset()
        for _ in range(4):
            observation, *_ = env.step(policy.act(observation))
    assert seen == 2 * [stack_at(time) for time in range(4)]


@pytest.mark.parametrize(("share", "distinct"), [(0, 1), (0.1, 3)])
def test_sac_shifts_the_images_that_it_learns_from_but_not_those_it_acts_on(share, distinct):
    agent = agent_for(SAC, functools.partial(Match, "image"), random_shift=share, batch_size=200)
    seen = {}
    agent.policy.preprocessor.encoders[0].register_forward_pre_hook(
        lambda module, inputs: seen.setdefault(len(*inputs), set()).update(
            row.numpy().tobytes() for row in inputs[0]
        )
    )
    agent.learn(64, progress=False)
    assert (len(seen[4]), len(seen[200])) == (2, 2 * distinct)


def test_only_sacs_critics_train_the_encoder():
    agent = agent_for(SAC, functools.partial(Match, "image"))
    encoder = set(agent.policy.preprocessor.parameters())
    assert encoder and encoder <= set(agent.critic_optimizer.trained)
    assert not encoder & set(agent.actor_optimizer.trained)


EVERYTHING = pytest.mark.parametrize(
    ("algorithm", "settings"), [(PPO, {"memory": "lstm"}), (SAC, {"n_step": 2})]
)


@EVERYTHING
def test_stacks_missions_masks_and_a_bonus_resume_bit_for_bit(algorithm, settings, tmp_path):
    def learn(name, **options):
        agent = agent_for(algorithm, Busy(), tmp_path / name, EpisodicCount(), frame_stack=2, **settings)
        return agent.learn(192, eval_episodes=0, progress=False, **options)["steps"]

    learn("whole")
    assert learn("cut", callback=lambda row: row["steps"] == 96) == 96
    learn("cut")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


@EVERYTHING
def test_evaluating_in_the_training_environment_leaves_stacks_and_memory_alone(algorithm, settings):
    agents = [agent_for(algorithm, Busy(), frame_stack=2, **settings) for _ in range(2)]
    for agent, episodes in zip(agents, (0, 2), strict=True):
        agent.learn(96, eval_every=32, eval_episodes=episodes, progress=False)
    torch.testing.assert_close(*(agent.policy.state_dict() for agent in agents), atol=0, rtol=0)
    assert all(map(torch.equal, *([part for _, part in tree_items(each.collector.obs)] for each in agents)))


@pytest.mark.gpu
@EVERYTHING
def test_graphs_learn_from_stacks_missions_and_masks_what_eager_execution_learns(algorithm, settings):
    def weights(graphs):
        agent = agent_for(algorithm, Busy("cuda"), frame_stack=2, cuda_graphs=graphs, lr=1e-4, **settings)
        agent.learn(144, progress=False)
        return agent.policy.state_dict()

    torch.testing.assert_close(weights(True), weights(False), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (picture(0) / 256, "whole numbers from 0 to 255"),
        (picture(0).astype(int) - 128, "whole numbers from 0 to 255"),
        (np.moveaxis(picture(0), 2, 0), r"shape \(12, 16, 3\)"),
    ],
)
def test_an_image_in_another_form_than_in_training_is_refused(image, message):
    with pytest.raises(ConfigError, match=message):
        agent_for(PPO, functools.partial(Match, "image")).policy.act(image)


def test_stacking_without_images_and_evaluating_on_other_images_are_refused():
    with pytest.raises(ConfigError, match="stacks images, and there are none"):
        agent_for(SAC, Match, frame_stack=2)
    with pytest.raises(ConfigError, match=r"image of shape \(8, 10, 3\)"):
        evaluate(agent_for(PPO, Film, frame_stack=2).policy, functools.partial(Match, "image"))
