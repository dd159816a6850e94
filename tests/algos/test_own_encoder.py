import copy
import functools

import pytest
import torch
from runs import assert_identical, assert_same_run
from torch import nn
from toy_envs import Match

from scoutrl.algos import PPO, SAC, evaluate, load_policy
from scoutrl.core import ConfigError

SETTINGS = {
    PPO: {"rollout_steps": 8, "epochs": 4, "lr": 1e-2, "hidden": (16,)},
    SAC: {"batch_size": 32, "warmup_steps": 48, "updates_per_step": 0.2, "lr": 1e-2, "hidden": (16,)},
}
BOTH = pytest.mark.parametrize("algorithm", [PPO, SAC])


def agent_for(algorithm, env, encoder, run_dir=None):
    config = algorithm.Config(**SETTINGS[algorithm])
    return algorithm(env, config, encoder=encoder, num_envs=8, device="cpu", run_dir=run_dir)


class Camera(nn.Module):
    """Reads one key of a Dict, through a frozen layer, dropout and a trained layer."""

    def __init__(self, width=8):
        super().__init__()
        self.frozen = nn.Linear(12, 8).requires_grad_(False)
        self.trained = nn.Sequential(nn.Dropout(0.5), nn.Linear(8, width))

    def forward(self, obs):
        assert obs["camera"].dtype == torch.uint8
        return self.trained(self.frozen(obs["camera"][:, :, 0, 0] / 255))


CAMERA_TASK = functools.partial(Match, "cue_in_image")


@pytest.fixture(autouse=True)
def seeded_encoders():
    torch.manual_seed(0)


@BOTH
def test_an_encoder_is_trained_in_place_and_comes_back_from_the_file(algorithm, tmp_path):
    encoder = Camera()
    before = copy.deepcopy(encoder)
    agent = agent_for(algorithm, CAMERA_TASK, encoder, tmp_path)
    agent.learn(800, eval_episodes=2, progress=False)
    assert torch.equal(encoder.frozen.weight, before.frozen.weight)
    assert not torch.equal(encoder.trained[1].weight, before.trained[1].weight)
    for file in (tmp_path, tmp_path / "best_policy.pt"):
        policy = load_policy(file, encoder=Camera())
        assert_identical(policy.state_dict(), agent.policy.state_dict())
        assert evaluate(policy, CAMERA_TASK, 20).mean == 1


@BOTH
def test_a_run_with_an_encoder_resumes_bit_for_bit_whatever_its_new_weights(algorithm, tmp_path):
    def learn(name, encoder, **options):
        agent = agent_for(algorithm, "CartPole-v1", encoder, tmp_path / name)
        agent.learn(300, eval_episodes=0, progress=False, **options)

    encoder = nn.Linear(4, 6)
    learn("whole", copy.deepcopy(encoder))
    learn("cut", encoder, callback=lambda row: row["steps"] > 100)
    learn("cut", nn.Linear(4, 6))
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    with pytest.raises(ConfigError, match="encoder was <Linear>, not unset"):
        learn("cut", None)
    with pytest.raises(ConfigError, match=r"out_features was \d+, not 7"):
        learn("cut", nn.Linear(4, 7))
    with pytest.raises(ConfigError, match=r"bias=True, not .*bias=False"):
        learn("cut", nn.Linear(4, 6, bias=False))


def test_loading_leaves_the_given_encoder_alone(tmp_path):
    encoder = Camera()
    agent = agent_for(PPO, CAMERA_TASK, encoder)
    agent.policy.save(tmp_path / "untrained.pt")
    agent.learn(64, progress=False)
    trained = copy.deepcopy(agent.policy.state_dict())
    load_policy(tmp_path / "untrained.pt", encoder=encoder)
    assert_identical(agent.policy.state_dict(), trained)


def test_an_encoder_is_only_shown_categories_of_its_space():
    class Table(nn.Embedding):
        def forward(self, obs):
            return super().forward(obs - 5)

    agent = agent_for(PPO, functools.partial(Match, "discrete"), Table(3, 4))
    assert agent.policy.act(7) in (-1, 0, 1)


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (nn.Linear, "must be an instance"),
        (nn.Linear(3, 2), r"failed on a batch of observations, torch.float32 \(2, 2\)"),
        (nn.Flatten(0), r"shape \(batch, features\).* \(4,\)"),
        (nn.GRU(2, 2), "gave tuple"),
    ],
)
def test_an_encoder_that_does_not_fit_is_refused_before_training(encoder, message):
    with pytest.raises(ConfigError, match=message):
        agent_for(PPO, Match, encoder)


@pytest.mark.parametrize(
    ("trained_with", "given", "message"),
    [
        (Camera, lambda: None, "Pass one as encoder="),
        (Camera, lambda: Camera, "must be an instance"),
        (Camera, lambda: Camera(width=3), "not of the kind"),
        (lambda: None, Camera, "leave encoder= out"),
    ],
)
def test_loading_with_the_wrong_encoder_is_explained(trained_with, given, message, tmp_path):
    agent_for(PPO, CAMERA_TASK, trained_with()).policy.save(tmp_path / "policy.pt")
    with pytest.raises(ConfigError, match=message):
        load_policy(tmp_path / "policy.pt", encoder=given())
