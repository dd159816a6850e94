import json
import sys
from pathlib import Path

import numpy as np
from runs import assert_same_run
from toy_envs import Forbidden

from scoutrl.cli.main import main


def test_the_own_reward_decides_where_the_cart_parks(example):
    results = example("own_reward").main()
    for place in (-1, 1):
        length, position = results[place]
        assert length > 200 and abs(position - place) < 0.5


def test_the_own_algorithm_learns(example):
    assert example("own_algorithm").main().mean > 200


def test_the_own_algorithm_resumes_bit_for_bit_and_keeps_to_masks(example, tmp_path):
    reinforce = example("own_algorithm").Reinforce
    config = reinforce.Config(rollout_steps=8, hidden=(8,))
    for name, callback in (("whole", None), ("cut", lambda row: True), ("cut", None)):
        agent = reinforce("Pendulum-v1", config, device="cpu", run_dir=tmp_path / name)
        agent.learn(192, eval_episodes=0, callback=callback, progress=False)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    assert reinforce(Forbidden, config).learn(192, progress=False)["steps"] == 192


def test_own_classes_are_named_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    monkeypatch.setattr(sys, "path", list(sys.path))
    encoder = ["encoder._target_=torch.nn.Linear", "encoder.in_features=4", "encoder.out_features=4"]
    algorithm = ["algo._target_=examples.own_algorithm.Reinforce", "algo.rollout_steps=8"]
    reward = ["reward._target_=examples.own_reward.Park", "reward.place=-1"]
    run = ["env=CartPole-v1", "steps=128", "eval_episodes=1", "device=cpu", "plot=false"]
    main(["train", *run, *algorithm, *reward, *encoder, f"run_dir={tmp_path}"])
    main(["eval", f"run={tmp_path / 'best_policy.pt'}", "episodes=1", *encoder])
    assert json.loads((tmp_path / "summary.json").read_text())["algo"] == "reinforce"
    assert "reward/park" in (tmp_path / "metrics.jsonl").read_text()


def test_taxi_is_driven_without_an_illegal_action(example):
    module = example("action_masks")
    _, training, testing = module.main(steps=4000)
    assert training["legal"] >= 4000 and testing["legal"] >= 100
    assert training["illegal"] == testing["illegal"] == 0
    training.clear()
    env = module.Refereed(training)
    env.step(int(env.reset(seed=0)[1]["action_mask"].argmin()))
    assert training == {"illegal": 1}


def test_the_pixel_task_pays_for_steering_to_the_dot(example):
    module = example("pixel_task")
    env, total = module.Chase(), 0
    picture, _ = env.reset(seed=0)
    for _ in range(module.STEPS):
        dot, target = (np.argwhere(picture[..., channel]).mean(0) for channel in (0, 1))
        picture, reward, *_ = env.step(((target - dot) / module.SPEED).clip(-1, 1))
        total += reward
    assert total > 2 * np.mean(list(module.random_returns()))
