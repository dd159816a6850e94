import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from runs import assert_identical, assert_same_run
from toy_envs import Counter

from scoutrl.algos import BC, CQL, IQL, PPO, RLPD, TD3BC, CalQL, ReBRAC, load_policy
from scoutrl.cli.main import main
from scoutrl.core import ConfigError
from scoutrl.core.datasets import Dataset, load_dataset
from scoutrl.core.run.metrics import read_metrics
from scoutrl.rewards import RND, EpisodicCount, Sum, Visits

SILENT = {"progress": False, "eval_episodes": 0}
STORED = Path(__file__).parents[2] / "fixtures" / "v1" / "offline"


def bonus():
    return Sum(EpisodicCount(), RND(hidden=(4,), batch_size=64))


@pytest.mark.parametrize(
    ("algo", "env", "budget", "stops"),
    [
        (BC, None, {"steps": 120}, [50]),
        (TD3BC, None, {"steps": 70}, [50]),
        (ReBRAC, "Pendulum-v1", {"steps": 70}, [50]),
        (IQL, "Pendulum-v1", {"steps": 70, "online_steps": 96}, [50, 70, 118]),
        (CalQL, "Pendulum-v1", {"steps": 10, "online_steps": 96}, [58]),
        (RLPD, "Pendulum-v1", {"steps": 100}, [50]),
    ],
)
def test_an_interrupted_run_ends_bit_for_bit_like_a_whole_one(
    algo, env, budget, stops, pendulum, tiny, tmp_path
):
    def start(name):
        return tiny(algo, pendulum, env=env, reward=None if algo is BC else bonus(), run_dir=tmp_path / name)

    start("whole").learn(**budget, log_every=1, **SILENT)
    for stop in stops:
        agent = start("parts")
        agent.learn(**budget, log_every=1, callback=lambda row, stop=stop: row["steps"] >= stop, **SILENT)
        assert agent.steps == stop
    start("parts").learn(log_every=1, **SILENT)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


def test_without_an_env_held_out_episodes_are_measured_and_never_trained_on(pendulum, tiny, tmp_path):
    agent = tiny(CQL, pendulum, run_dir=tmp_path)
    summary, experience = agent.learn(60, progress=False), agent.logged
    assert (summary["env"], summary["eval_return"], summary["steps"]) == (None, None, 60)
    assert summary == {key: json.loads((tmp_path / "summary.json").read_text())[key] for key in summary}
    last = read_metrics(tmp_path / "metrics.jsonl")[-1]
    assert all(summary[key] == last[key] for key in ("held_out/critic_loss", "held_out/action_error"))
    assert sorted((experience.held_out // 50).unique(return_counts=True)[1].tolist()) == [10, 50]
    drawn = experience.draw(20_000).unique()
    assert len(drawn) == 540 and not torch.isin(drawn, experience.held_out).any()

    unmeasured = tiny(CQL, pendulum)
    unmeasured.learn(60, log_every=1000, progress=False)
    assert_identical(unmeasured.policy.state_dict(), agent.policy.state_dict())


def test_the_hand_over_keeps_what_was_learned_and_measures_both_ways_of_acting(pendulum, tiny, tmp_path):
    options = {"env": "Pendulum-v1", "run_dir": tmp_path}
    offline = tiny(IQL, pendulum, **options)
    before = offline.learn(30, eval_episodes=2, progress=False)
    assert before["normalized_score"] == pytest.approx((before["eval_return"] + 1200) / 10)
    assert "held_out/critic_loss" not in before and offline.phases.replay is None

    agent = IQL(pendulum, **options)
    agent.explore = lambda *inputs, explore=agent.explore: acted.append(inputs) or explore(*inputs)
    acted = []
    after = agent.learn(online_steps=48, eval_episodes=2, progress=False)
    assert (after["offline_steps"], after["online_steps"], after["steps"]) == (30, 48, 78)
    assert after["handover_greedy_return"] == before["eval_return"] != after["handover_sampled_return"]
    assert len(acted) == 6 and len(agent.phases.replay) == 48  # no random warm-up
    assert agent.critic_optimizer.count == 78 and agent.reward_scale.size == offline.reward_scale.size
    assert_identical(*(each.policy.preprocessor.normalizer.moments.state_dict() for each in (agent, offline)))
    with pytest.raises(ConfigError, match="went online after 30 updates"):
        agent.learn(31)


def test_the_actors_rate_falls_over_the_offline_budget_which_can_stretch(pendulum, tiny):
    agent, rates = tiny(IQL, pendulum, {"lr": 0.01, "final_lr_fraction": 0.1}), []
    for steps in (100, 150):
        agent.learn(steps, progress=False, callback=lambda _: rates.append(agent.actor_optimizer.lr.item()))
    assert rates == pytest.approx([0.01, 0.0055, 0.00325])


def test_a_dataset_may_move_but_not_change(pendulum, tiny, tmp_path):
    tiny(BC, pendulum, run_dir=tmp_path / "run").learn(5, progress=False)
    assert BC(shutil.copytree(pendulum, tmp_path / "moved"), run_dir=tmp_path / "run").steps == 5
    changed = load_dataset(pendulum)
    changed.action[0] /= 2
    with pytest.raises(ConfigError, match="dataset_contents was 600 transitions"):
        BC(changed, run_dir=tmp_path / "run")


def test_known_tasks_have_reference_returns(tiny):
    data = Dataset.from_arrays(np.zeros((3, 11)), np.full((2, 3), 0.5), [0, 1], [0, 1])
    assert tiny(BC, data, env="Hopper-v5").data.reference_returns == pytest.approx((-20.27, 3234.3), abs=0.01)
    assert tiny(BC, data, env="Hopper-v5", env_kwargs={"healthy_reward": 0}).data.reference_returns is None


def one_step(action, space=None):
    return Dataset.from_arrays([[0.0], [1.0]], [action], [1.0], [1], action_space=space)


@pytest.mark.parametrize(
    ("algo", "data", "options", "learning", "message"),
    [
        (TD3BC, one_step(1), {}, {}, "only Box.*bc, iql or cql"),
        (CalQL, one_step(1), {}, {}, "only Box"),
        (IQL, one_step([1, 2]), {}, {}, r"Box or Discrete.*Use bc\."),
        (CQL, one_step([0.5], spaces.Box(-np.inf, np.inf, (1,))), {}, {}, "not finite"),
        (IQL, one_step(1), {"env": "CartPole-v1"}, {}, r"shape \(1,\)"),
        (BC, one_step(1), {"reward": EpisodicCount()}, {}, "reads no rewards"),
        (IQL, one_step(1), {"visits": Visits()}, {}, "visits does not apply"),
        (IQL, one_step(1), {"num_envs": 4}, {}, "Add env="),
        (IQL, one_step(1), {}, {"online_steps": 5}, "online_steps needs an environment"),
        (IQL, one_step(1), {}, {"target_return": 0}, "target_return needs an environment"),
        (IQL, one_step(1), {"env": Counter}, {"online_steps": -1}, "online_steps must be at least 0"),
        (BC, one_step(1), {"env": Counter}, {"online_steps": 5}, "Use iql, cql or cal_ql"),
        (RLPD, one_step(1), {}, {}, "needs env="),
        (RLPD, one_step(1), {"env": Counter, "settings": {"n_step": 3}}, {}, "algo.n_step"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(algo, data, options, learning, message, tiny, tmp_path):
    with pytest.raises(ConfigError, match=message):
        tiny(algo, data, run_dir=tmp_path / "run", **options).learn(1, **learning)
    assert not (tmp_path / "run").exists()


def test_the_command_line_trains_from_a_table_and_fine_tunes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [f"{t // 5};1;0;0,{t};{t % 3 - 1},5;-1;{t % 5 == 4}" for t in range(40)]
    Path("my log.csv").write_text("\n".join(["episode;c;s;v;action;score;terminated", *rows]))
    train = ["train", "algo=iql", "algo.hidden=[4]", "columns.obs=[c,s,v]", "columns.reward=score", "steps=5"]
    main([*train, "dataset=my log.csv"])
    main([*train, f"dataset={tmp_path / 'my log.csv'}", "steps=1e1", "plot=false"])
    (run,) = Path("runs").iterdir()
    assert run.name.startswith("my_log-iql-") and (run / "curve.png").exists()
    assert re.search(r"10 steps .* held-out action error [\d.]+ \(mean square,", capsys.readouterr().out)
    main(["export", f"run={run}", "format=torch"])
    assert re.search(r"observation is .*: c, s, v\.\n.*action is .*: action", capsys.readouterr().out)
    PPO("CartPole-v1", device="cpu").policy.save(run / "other.pt")
    main(["export", f"run={run / 'other.pt'}", "format=torch"])
    assert "columns" not in capsys.readouterr().out
    main(["eval", f"run={run}", "env=Pendulum-v1", "episodes=1"])
    with pytest.raises(SystemExit, match="Add env="):
        main(["eval", f"run={run}"])
    main(
        [
            *train,
            "dataset=my log.csv",
            "env=Pendulum-v1",
            "online_steps=48",
            "eval_episodes=1",
            "run_dir=tuned",
        ]
    )
    assert json.loads(Path("tuned/summary.json").read_text())["online_steps"] == 48


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["algo=iql", "env=Pendulum-v1"], "dataset=logs.hdf5"),
        (["algo=sac", "env=Pendulum-v1", "dataset=x"], "dataset does not apply to algo=sac.*iql"),
        (["algo=rlpd", "env=Pendulum-v1", "dataset=x", "online_steps=5"], "its budget is steps="),
        (["algo=bc", "dataset=absent.csv"], "no dataset at absent.csv"),
    ],
)
def test_mistakes_on_the_command_line(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        main(["train", *arguments])


def test_a_stored_run_acts_as_it_did_and_can_be_extended(tmp_path):
    """The fixture was written in the first format. Never write it anew."""
    run = shutil.copytree(STORED, tmp_path / "run")
    rows, expected = read_metrics(run / "metrics.jsonl"), json.loads((run / "actions.json").read_text())
    agent = IQL(run / "log.csv", env="Pendulum-v1", run_dir=run, device="cpu")
    for policy in (load_policy(run), agent.policy):
        actions = [policy.act(obs) for obs in np.float32(np.sin(np.arange(18)).reshape(6, 3))]
        np.testing.assert_allclose(actions, expected, atol=1e-5)
    assert (agent.phases.handover, len(agent.phases.replay)) == (20, 50)
    assert agent.learn(online_steps=100, **SILENT)["steps"] == 120
    assert read_metrics(run / "metrics.jsonl")[: len(rows)] == rows


@pytest.mark.parametrize("algo", [IQL, CalQL])
def test_a_run_without_an_env_can_be_fine_tuned_in_one(algo, tiny, tmp_path):
    random = np.random.default_rng(0)
    arrays = random.normal(size=(41, 3)), random.uniform(-1.5, 1.5, (40, 1)), random.normal(size=40)
    data = Dataset.from_arrays(*arrays, truncated=np.arange(40) == 39)
    offline = tiny(algo, data, run_dir=tmp_path)
    offline.learn(10, **SILENT)
    online = tiny(algo, data, env="Pendulum-v1", run_dir=tmp_path)
    assert online.policy.act(arrays[0][0]) == offline.policy.act(arrays[0][0])
    assert online.learn(online_steps=48, **SILENT)["offline_steps"] == 10
    assert (
        tiny(algo, data, env="Pendulum-v1", run_dir=tmp_path).learn(online_steps=96, **SILENT)["online_steps"]
        >= 96
    )


def test_logged_and_played_steps_must_be_paid_alike(tiny):
    data = Dataset.from_arrays(np.zeros((5, 3)), np.zeros((4, 1)), truncated=np.arange(4) == 3)
    with pytest.raises(ConfigError, match="task_weight=0"):
        tiny(IQL, data, env="Pendulum-v1", reward=bonus()).learn(1, online_steps=1, **SILENT)
