"""A report's numbers, and the files that show them."""

import csv
import io

import markupsafe
import matplotlib
import numpy as np
import pytest
from report_support import analysed, configured, labelled, write_results

from scoutrl.benchmarks.labels import write_label
from scoutrl.benchmarks.report import write_report
from scoutrl.benchmarks.report.figures import FIGURES, SETTINGS, draw_figures
from scoutrl.benchmarks.report.formats import Span, Table, as_csv, as_markdown
from scoutrl.benchmarks.report.page import report_page
from scoutrl.benchmarks.report.panels import method_styles
from scoutrl.benchmarks.report.tables import summary_tables
from scoutrl.benchmarks.statistics import Estimate
from scoutrl.cli.main import main

NAMES = ["=SUM(A1)|`x`", r"_hidden $\notmaths$ <script>", "../up\n\ud800"]


def page_of(analysis):
    return report_page(analysis, "title", [], summary_tables(analysis), {})


def test_scores_are_normalised_by_the_label_or_else_by_the_runs(tmp_path):
    for method, on_a, on_b in (("x", [5, 10], [-1, -3]), ("y", [0, 5], [-3, -5])):
        labelled(tmp_path, "a", method, on_a, score_range=(0, 20))
        labelled(tmp_path, "b", method, on_b)
    analysis = analysed(tmp_path)
    assert summary_tables(analysis)["normalisation"].rows == [
        ["a", "eval_return", 0, 20, "the range in label.json"],
        ["b", "eval_return", -5, -1, "the worst and best run"],
    ]
    (comparison,) = analysis.comparisons
    assert comparison.aggregates["x"]["mean"].value == (0.25 + 0.5 + 1 + 0.5) / 4
    assert comparison.improvements["x", "y"].value == 3.5 / 4
    assert analysed(tmp_path, baseline="x").comparisons[0].improvements["y", "x"].value == 0.5 / 4


def test_another_metric_drops_the_labels_range_and_less_time_is_better(tmp_path):
    labelled(tmp_path, "a", "slow", [9], score_range=(0, 20), train_seconds=30)
    labelled(tmp_path, "a", "fast", [9], score_range=(0, 20), train_seconds=10)
    analysis = analysed(tmp_path, metric="train_seconds")
    assert analysis.tasks[0].scale == (30, 10)
    assert analysis.comparisons[0].improvements == {("fast", "slow"): Estimate(1)}


def test_methods_are_pooled_only_over_the_tasks_that_they_share(tmp_path):
    for task, methods in {"a": "xyz", "b": "xyz", "c": "xy", "d": "pq", "e": "r"}.items():
        for method in methods:
            labelled(tmp_path, task, method, [1])
    analysis = analysed(tmp_path)
    groups = [("".join(each.aggregates), "".join(each.tasks)) for each in analysis.comparisons]
    assert groups == [("xyz", "ab"), ("xy", "abc"), ("pq", "d")]
    for words in (
        "Not pooled: d, e, p, q, r.",
        "One seed gives no interval",
        "1.00 (no interval)",
        "all runs tie",
    ):
        assert words in page_of(analysis)


def test_tasks_with_their_own_methods_are_reported_alone_in_distinct_colours(tmp_path):
    for task in range(4):
        for method in ("plain", f"first {task}", f"second {task}"):
            labelled(tmp_path, f"task {task}", method, [1], steps=5000 if method == "plain" else 1000)
    analysis = analysed(tmp_path)
    assert [each.tasks for each in analysis.comparisons] == [[task.name] for task in analysis.tasks]
    assert "nothing is pooled" in page_of(analysis)
    assert "Budgets differ" in page_of(analysis)
    styles = method_styles(analysis)
    assert all(len({styles[method]["color"] for method in task.methods}) == 3 for task in analysis.tasks)


def test_curves_include_start_up_and_a_run_that_ends_keeps_its_value(tmp_path):
    labelled(tmp_path, "a", "x", [10])
    early = [{"steps": 100 * n, "train_seconds": n, "episode_return": 4.0} for n in (1, 2)]
    labelled(tmp_path, "a", "x", [4], rows=early)
    analysis = analysed(tmp_path)
    for curves, ends in ((analysis.by_steps, [100, 1000]), (analysis.by_time, [3, 12])):
        x, estimate = curves[0].methods["x"]
        assert x[[0, -1]].tolist() == ends
        assert np.allclose(estimate.value, (np.linspace(1, 10, len(x)) + 4) / 2)
        assert (estimate.low[-1], estimate.high[-1]) == (4, 10)


def test_one_slow_start_does_not_hide_the_rise_of_the_others(tmp_path):
    labelled(tmp_path, "a", "x", [10, 10])
    labelled(tmp_path, "a", "x", [10], startup_seconds=60)
    assert analysed(tmp_path).by_time[0].methods["x"][0][[0, -1]].tolist() == [3, 70]


def test_training_returns_are_not_weighted_by_their_episodes(tmp_path):
    rows = [{"steps": n, "episode_return": n % 2, "episodes": 3 if n % 2 else 1} for n in range(200)]
    labelled(tmp_path, "a", "x", [1], rows=[row | {"episode_return_std": 0} for row in rows], num_envs=2)
    assert np.allclose(analysed(tmp_path).by_steps[0].methods["x"][1].value, 0.5)


def test_the_first_releases_means_of_ended_episodes_are_pooled(tmp_path):
    """Of 8 environments, one succeeds after 10 steps, and the others reach their limit after 100."""
    rows = []
    for start in (0, 800, 1600):
        rows += [{"steps": start + 80, "episode_return": 1, "episode_length": 10, "episodes": 1}]
        rows += [{"steps": start + 800, "episode_return": 0, "episode_length": 100, "episodes": 7}]
    write_results(configured(tmp_path), 0.125, rows=rows)
    labelled(tmp_path, "A-v0", "peer", [0.125], rows=rows)
    analysis = analysed(tmp_path)
    assert np.allclose(analysis.by_steps[0].methods["ppo"][1].value, 1 / 8)
    assert analysis.tasks[0].biased_curves == ["peer"]


def test_names_stay_text_in_tables():
    rows = [[name, Estimate(-2.0), Span(1000, 2500)] for name in ("=1+1", "+a", " -b", "@c", 'd,"e"')]
    header, *lines = csv.reader(io.StringIO(as_csv(Table(["run", "IQM", "steps"], rows))))
    assert header == ["run", "iqm", "iqm_low", "iqm_high", "steps_min", "steps_max"]
    assert [line[0] for line in lines] == ["'=1+1", "'+a", "' -b", "'@c", 'd,"e"']
    assert lines[0][1:] == ["-2.0", "", "", "1000", "2500"]
    row = [r"a|b `c` [d](e) <f> &amp; *g* _h_ i_j \ $k$", Estimate(0.5, 0.25, 0.75), Span(1000, 2500)]
    assert as_markdown(Table(["run", "IQM", "steps"], [row])).splitlines()[2] == (
        r"| a\|b \`c\` \[d\](e) &lt;f&gt; &amp;amp; \*g\* \_h\_ i_j \\ \$k\$ "
        "| 0.500 (0.250, 0.750) | 1k to 2.5k |"
    )


def test_names_stay_text_in_legends(tmp_path):
    labelled(tmp_path, "a", NAMES[1], [1, 2])
    with matplotlib.rc_context(SETTINGS):
        figure = next(each for name, each in draw_figures(analysed(tmp_path)) if name == "curves_steps")
    (text,) = figure.legends[0].get_texts()
    assert (text.get_text(), text.get_parse_math()) == (NAMES[1], False)


def test_the_whole_report_is_written_and_names_stay_text(tmp_path):
    runs, out = tmp_path / "runs", tmp_path / "out"
    for task in ("$a^$", "<b>"):
        for index, name in enumerate(NAMES):
            labelled(runs, task, name, [index, 2.5, 3][index:])
    write_label(runs / "<failed>", task="<b>", method="x")
    page = write_report(runs, out, title="<title>", notes=["2 <cores>"], repetitions=100).read_text()
    for text in (*NAMES[:2], r"../up\n\ud800", "<b>", "<title>", "2 <cores>", "<failed> has no summary.json"):
        assert markupsafe.escape(text) in page
    assert "<script" not in page
    assert page.count("src=") == page.count('src="data:image/png;base64,') == len(FIGURES)
    for name in FIGURES:
        assert (out / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        pdf = (out / f"{name}.pdf").read_bytes()
        assert b"/FontFile2" in pdf
        assert b"/Type3" not in pdf and b"/CreationDate" not in pdf
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "runs"]


def test_the_command_gives_the_same_files_again_and_drops_stale_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labelled(tmp_path / "sweep", "a", "x", [1, 2, 4], rows=[{"steps": 1}])
    main(["report", "runs=sweep", "repetitions=2e2"])
    (tmp_path / "again").mkdir()
    (tmp_path / "again/aggregates.pdf").touch()
    main(["report", "runs=[sweep/run02,sweep]", "repetitions=2e2", "out=again"])
    first, again = (
        {file.name: file.read_bytes() for file in (tmp_path / folder).iterdir()}
        for folder in ("sweep/report", "again")
    )
    assert first == again
    assert b"a has no curves" in first["index.html"]
    with pytest.raises(SystemExit, match="100 repetitions or more"):
        main(["report", "runs=sweep", "repetitions=5"])
