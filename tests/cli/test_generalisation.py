"""Training on one task and evaluating on another, and the evaluations that a run stores."""

import functools
import json
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import yaml
from gymnasium.envs.classic_control import CartPoleEnv

from scoutrl.algos import BC, PPO, MapElites, PolicySearch, evaluate
from scoutrl.benchmarks.harness.jobs import overrides
from scoutrl.benchmarks.report.analysis import analyse
from scoutrl.cli.main import main
from scoutrl.core import ConfigError
from scoutrl.core.datasets import load_dataset

LOG = Path(__file__).parents[1] / "fixtures" / "v1" / "offline" / "log.csv"
TINY = PPO.Config(rollout_steps=8, epochs=1)
SHORT = {"max_episode_steps": 5}
STACK = "wrappers=[{FrameStackObservation:{stack_size:2}}]"
TRAIN = ["train", "env=CartPole-v1", "num_envs=2", "algo.rollout_steps=8", "eval_episodes=2", "plot=false"]
STUDY = [*TRAIN, STACK, "env_kwargs.max_episode_steps=3", "eval_env_kwargs.max_episode_steps=5"]
MINE = """
import gymnasium as gym

class Mine(gym.RewardWrapper):
    def reward(self, reward):
        return reward * 2
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def read(file):
    return yaml.safe_load(Path(file).read_text())


def refused(*arguments):
    with pytest.raises(SystemExit) as exit_status:
        main(list(arguments))
    return str(exit_status.value)


@pytest.mark.parametrize(
    "learner",
    [
        lambda env, **more: PPO(env, TINY, num_envs=2, **more),
        lambda env, **more: BC(LOG, BC.Config(hidden=(4,)), env=env, **more),
        lambda env, **more: PolicySearch(
            MapElites, env, MapElites.Config(fields=("obs",), ranges=[[-8, 8]], cells=2, batch_size=2), **more
        ),
    ],
    ids=["online", "offline", "population"],
)
def test_a_learner_of_a_built_environment_reports_both_tasks(learner):
    env = gym.wrappers.ClipReward(gym.make("Pendulum-v1", g=2.0, **SHORT), -1, 0)
    with learner(env, eval_env_kwargs={"g": 30.0}) as built:
        summary = built.learn(2, eval_episodes=2, progress=False)
        assert built.settings()["eval_wrappers"] == built.settings()["wrappers"] != []
    own, other = (evaluate(built.policy, "Pendulum-v1", 2, env_kwargs=SHORT | {"g": g}).mean for g in (2, 30))
    assert (summary["train_env_return"], summary["eval_return"]) == pytest.approx((own, other))
    assert own != pytest.approx(other)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"eval_env": "Acrobot-v1"}, "the evaluation task Acrobot-v1 has"),
        ({"eval_env_kwargs": {"gravty": 1}}, "task for evaluation cannot be built.*gravty"),
        ({"env_kwargs": {"level_seeds": [0, 9]}, "eval_env_kwargs": {"level_seeds": [5, 20]}}, "share"),
        (
            {
                "env_kwargs": {"level_seeds": [0, 9]},
                "eval_env": gym.make("CartPole-v1"),
                "eval_env_kwargs": {"level_seeds": [5, 20]},
            },
            "share",
        ),
    ],
)
def test_a_faulty_evaluation_task_is_refused_before_training(arguments, message):
    with pytest.raises(ConfigError, match=message):
        PPO("CartPole-v1", TINY, num_envs=2, **arguments)


def test_every_verb_rebuilds_the_task_of_a_run():
    main([*STUDY, "steps=16", "run_dir=run"])
    main([*STUDY, "steps=32", "run_dir=run"])
    summary = read("run/summary.json")
    assert (summary["steps"], summary["train_env_return"], summary["eval_return"]) == (32, 3, 5)
    assert "wrappers was" in refused(*(each for each in STUDY if each != STACK), "run_dir=run")
    main(["eval", "run=run", "episodes=2", "name=test", "video=a.gif", "video_episodes=1"])
    main(["eval", "run=run", "episodes=2", "name=train", "split=train"])
    assert [read(f"run/evaluations/{name}.json")["returns"] for name in ("train", "test")] == [[3, 3], [5, 5]]
    pytest.importorskip("minari")
    main(["collect", "run=run", "episodes=2", "out=data"])
    dataset = load_dataset("data")
    assert len(dataset) == 6 and dataset.observation_space.shape == (2, 4)


def test_stored_evaluations_are_kept_apart_and_reports_score_by_them():
    for seed in (0, 1):
        main([*STUDY, "steps=16", f"seed={seed}", f"run_dir=runs/{seed}"])
        for limit in (2, 4):
            main(["eval", f"run=runs/{seed}", "episodes=1", f"env_kwargs.max_episode_steps={limit}"])
    names = sorted(file.stem for file in Path("runs/0/evaluations").iterdir())
    assert len(names) == 2
    assert "episodes was 1, not 2" in refused("eval", "run=runs/0", "episodes=2", f"name={names[0]}")

    def report(*evaluations):
        return analyse(["runs"], metric=None, evaluations=evaluations, baseline=None, repetitions=100, seed=0)

    assert [task.scores("ppo").tolist() for task in report(*names).tasks] == [[2, 2], [4, 4]]
    assert (
        "=3 FrameStackObservation(stack_size=2) → CartPole-v1 max_episode_steps=2"
        in report(names[0]).tasks[0].name
    )
    assert report().tasks[0].name.count("FrameStackObservation(stack_size=2)") == 2
    main([*STUDY, "steps=32", "seed=0", "run_dir=runs/0"])
    assert "trained further" in report(names[0]).left_out[f"0 [{names[0]}]"]
    main(["eval", "run=runs/0", "episodes=1", "env_kwargs.max_episode_steps=2"])
    assert not report(names[0]).left_out
    assert json.loads(Path(f"runs/0/evaluations/{names[0]}.json.old-1").read_text())["steps"] == 16


def test_a_view_follows_the_policy_to_another_level_and_shared_levels_are_pointed_out(caplog, capsys):
    views = {"full_view": True, "noisy_tv": True}
    PPO(
        "MiniGrid-DoorKey-5x5-v0",
        TINY,
        num_envs=2,
        backend="gymnasium",
        env_kwargs=views | {"level_seeds": [0, 20]},
        eval_env="MiniGrid-Empty-5x5-v0",
        run_dir="run",
    ).learn(1, eval_episodes=0)
    assert read("run/config.yaml")["eval_env_kwargs"] == views
    briefly = ["eval", "run=run", "episodes=1", "max_steps=2"]
    main([*briefly, "env=MiniGrid-LavaGapS5-v0", "name=lava"])
    assert read("run/evaluations/lava.json")["settings"]["env_kwargs"] == views
    assert "possible values differ" in refused(
        "eval", "run=run", "split=train", "env_kwargs.full_view=false", "env_kwargs.agent_view_size=5"
    )
    main([*briefly, "split=train", "env_kwargs.level_seeds=[10,50]"])
    assert "share the seeds 10 to 19" in caplog.text + capsys.readouterr().err


def test_positional_arguments_are_not_left_out_silently():
    pole = functools.partial(CartPoleEnv, True)
    PPO(pole, TINY, num_envs=2, run_dir="run").learn(1, eval_episodes=0)
    assert "positional arguments [True]" in refused("eval", "run=run")


def test_an_export_names_the_wrappers_that_it_lacks(monkeypatch, capsys):
    monkeypatch.setattr("scoutrl.cli.verbs.export.export_policy", lambda policy, file, **options: file)
    main([*TRAIN, STACK, "steps=16", "run_dir=run"])
    main(["export", "run=run"])
    assert "under these wrappers: FrameStackObservation(stack_size=2)." in capsys.readouterr().out


def test_own_wrappers_come_from_suites_and_an_edit_is_noticed(monkeypatch):
    Path("my_wrappers.py").write_text(MINE)
    keys = overrides(
        {"wrappers": ["my_wrappers:Mine", {"_target_": "gymnasium.wrappers:TimeAwareObservation"}]}
    )
    main([*TRAIN, *keys, "steps=16", "run_dir=run"])
    assert read("run/config.yaml")["backend"] == "gymnasium"
    Path("my_wrappers.py").write_text(MINE.replace("* 2", "* 300"))
    monkeypatch.delitem(sys.modules, "my_wrappers")
    assert "my_wrappers.py has changed" in refused(*TRAIN, *keys, "steps=32", "run_dir=run")


def test_a_wrapper_without_a_name_is_not_left_out_silently():
    PPO("CartPole-v1", TINY, num_envs=2, wrappers=[lambda env: env], run_dir="run").learn(1, eval_episodes=0)
    assert "whose code it does not hold" in refused("eval", "run=run")
