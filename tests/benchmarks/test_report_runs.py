"""Finding, reading and naming the runs of a report."""

import json
from pathlib import Path

import pytest
from report_support import analysed, configured, labelled, write_results

from scoutrl.benchmarks.labels import Label, read_label, write_label
from scoutrl.benchmarks.report.finding import find_runs, first_folder
from scoutrl.core import ConfigError
from scoutrl.core.files import move_aside


def methods(root):
    return {task.name: list(task.methods) for task in analysed(root).tasks}


def test_a_label_comes_back_and_a_bad_one_is_refused(tmp_path):
    write_label(tmp_path, task="t", method="m", metric="coverage", score_range=(1, 3))
    assert read_label(tmp_path) == Label("t", "m", "coverage", (1, 3))
    with pytest.raises(ConfigError, match="two different numbers"):
        write_label(tmp_path, task="t", method="m", score_range=(1, 1))


def test_a_run_that_is_reached_several_ways_counts_once(tmp_path):
    root = tmp_path / "sweep [1]"
    first, _ = labelled(root, "t", "m", [1, 2])
    (root / "latest").symlink_to(first)
    (first / "loop").symlink_to(root)
    assert list(find_runs([root, first, f"{tmp_path}/*/run0?"])) == ["run00", "run01"]
    assert (first_folder(root), first_folder(f"{tmp_path}/*/run0?")) == (root, tmp_path)


def test_mistakes_are_named(tmp_path):
    with pytest.raises(ConfigError, match="no runs in"):
        analysed(tmp_path)
    (run,) = labelled(tmp_path, "t", "ppo", [1])
    mistakes = {
        "is a file": lambda: analysed(run / "summary.json"),
        "no folder": lambda: analysed(run, tmp_path / "absent*"),
        "Did you mean eval_return": lambda: analysed(run, metric="eval_retrun"),
        "Did you mean ppo": lambda: analysed(run, baseline="PPO"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ConfigError, match=message):
            mistake()


@pytest.mark.parametrize(
    ("file", "text", "reason"),
    [
        ("summary.json", None, "has no summary.json"),
        ("summary.json", '{"eval_return": null}', "summary.json has no eval_return"),
        ("summary.json", '{"eval_return": NaN}', "not a finite number"),
        ("summary.json", '{"eval_return": 1', "summary.json is damaged"),
        ("summary.json", '{"dataset": "d", "env": null, "held_out/action_error": 0.1}', "is not a score"),
        ("summary.json", '{"format_version": 2, "eval_return": 1}', "Upgrade"),
        ("label.json", '{"format_version": 1, "task": "t"}', "label.json is damaged: `method`"),
        ("config.yaml", "algo: [", "config.yaml is damaged"),
    ],
)
def test_a_failed_or_damaged_run_is_left_out_with_the_reason(tmp_path, file, text, reason):
    bad = configured(tmp_path)
    (bad / file).unlink() if text is None else (bad / file).write_text(text)
    with pytest.raises(ConfigError, match=f"No run can be reported.*{reason}"):
        analysed(tmp_path)
    configured(tmp_path, seed=1)
    analysis = analysed(tmp_path)
    assert reason in analysis.left_out["run00"]
    assert [run.name for run in analysis.tasks[0].runs] == ["run01"]


def test_files_from_windows_are_read_and_damaged_metrics_cost_only_the_curve(tmp_path):
    windows, cut, binary = labelled(tmp_path, "t", "m", [1, 2, 6])
    for file in windows.iterdir():
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    (cut / "metrics.jsonl").write_text((cut / "metrics.jsonl").read_text()[:-9])
    (binary / "metrics.jsonl").write_bytes(b"\x80\x81")
    analysis = analysed(tmp_path)
    assert analysis.scores["t"]["m"].value == 3
    assert analysis.by_steps[0].missing == ["run02"]
    for run, warning in zip((cut, binary), analysis.warnings, strict=True):
        assert str(run / "metrics.jsonl") in warning


def test_the_runs_of_version_1_are_read():
    fixtures = Path(__file__).parents[1] / "fixtures/v1"
    analysis = analysed(*(fixtures / name for name in ("offline", "cma_mae")))
    assert {task.metric for task in analysis.tasks} == {"eval_return", "qd_score"}
    assert {each.axis for each in analysis.by_steps} == {"evaluations", "updates, then environment steps"}


def test_a_sweep_names_its_methods_and_presets_do_not_split_them(tmp_path):
    for env, gamma in (("A-v0", 0.9), ("B-v0", 0.99)):
        for lr in (1e-3, 1e-5):
            configured(tmp_path, env, algo={"lr": lr, "gamma": gamma})
        configured(tmp_path, env, algo={"gamma": gamma}, reward={"name": "rnd"})
    names = ["ppo + rnd", "ppo lr=1e-05", "ppo lr=0.001"]
    assert methods(tmp_path) == {"A-v0": names, "B-v0": names}


def test_each_tasks_preset_against_one_override_makes_two_methods(tmp_path):
    for env, envs, rollout in (("A-v0", 8, 32), ("B-v0", 16, 64)):
        configured(tmp_path, env, num_envs=envs, algo={"rollout_steps": rollout})
        configured(tmp_path, env, num_envs=4, algo={"rollout_steps": rollout * envs // 4})
    names = ["ppo num_envs=4", "ppo num_envs=per-task"]
    assert methods(tmp_path) == {"A-v0": names, "B-v0": names}


def test_a_budget_splits_a_method_only_where_a_seed_has_several(tmp_path):
    for env, seed, steps in (("A-v0", 0, 500), ("A-v0", 1, 900), ("B-v0", 0, 500), ("B-v0", 0, 900)):
        configured(tmp_path, env, seed=seed, steps=steps)
    assert methods(tmp_path) == {"A-v0": ["ppo"], "B-v0": ["ppo steps=500", "ppo steps=900"]}


def test_arguments_datasets_and_metrics_make_tasks_of_their_own(tmp_path):
    configured(tmp_path, env_kwargs={"size": 8})
    configured(tmp_path, dataset="data/a.csv")
    for folder in ("expert", "random"):
        configured(tmp_path, "B-v0", dataset=f"{folder}/b.csv", dataset_contents=folder)
    configured(tmp_path, "C-v0")
    write_results(configured(tmp_path, "C-v0", algo={"name": "ns"}), None, qd_score=3.0)
    assert list(methods(tmp_path)) == [
        *("A-v0 from a.csv", "A-v0 size=8", "B-v0 from expert/b.csv", "B-v0 from random/b.csv"),
        *("C-v0 (eval_return)", "C-v0 (qd_score)"),
    ]


def test_programs_are_told_apart_by_a_run_that_has_them(tmp_path):
    for seed, sign in ((0, "+"), (1, "+"), (0, "-")):
        configured(tmp_path, seed=seed, reward={"name": "program", "source": f"def reward(s): {sign}" * 9})
    assert methods(tmp_path)["A-v0"] == [f"ppo + program reward.source=(as in run0{n})" for n in (0, 2)]


def test_copies_and_unfinished_runs_are_pointed_out(tmp_path):
    configured(tmp_path)
    file = configured(tmp_path) / "summary.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"steps": 400}))
    copies, unfinished = analysed(tmp_path).warnings
    assert "share a seed" in copies
    assert "only 400 of its 1,000 steps" in unfinished


def test_edited_code_is_another_method_and_runs_moved_aside_do_not_count(tmp_path):
    for code in ("aaaa", "bbbb", "cccc"):
        write_results(run := configured(tmp_path), 1.0, code=code)
    move_aside(run)
    assert methods(tmp_path) == {"A-v0": ["ppo code=aaaa", "ppo code=bbbb"]}


def test_cut_evaluations_and_fields_that_a_reward_read_are_stated(tmp_path):
    labelled(tmp_path, "t", "plain", [1], eval_episodes_cut=0, reward_fields=[])
    labelled(tmp_path, "t", "count", [1, 2], eval_episodes_cut=3, reward_fields=["agent_position"])
    cut, fields = analysed(tmp_path).warnings
    assert cut.startswith("count on t: 6 of its evaluation episodes") and "cut at the step limit" in cut
    assert fields.startswith("count on t") and "agent_position" in fields


def test_a_report_says_whether_each_bonus_read_hidden_fields(tmp_path):
    labelled(tmp_path, "t", "count", [1], reward_fields=["place"], bonus_fields=["place"])
    labelled(tmp_path, "t", "rnd", [1], reward_fields=[], bonus_fields=[])
    count, rnd = analysed(tmp_path).warnings
    assert "count on t: its bonus read hidden fields (place)" in count
    assert "rnd on t: its bonus read no hidden fields" in rnd
