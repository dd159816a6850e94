"""What a report opens with, and the looks that a user gives it."""

import numpy as np
import pytest
from report_support import analysed, labelled

from scoutrl.benchmarks.report.analysis import analyse
from scoutrl.benchmarks.report.looks import Looks
from scoutrl.benchmarks.report.panels import method_styles
from scoutrl.benchmarks.report.verdicts import surety, verdicts
from scoutrl.cli.main import main
from scoutrl.core import ConfigError


@pytest.fixture
def runs(tmp_path):
    for method, scores in {"a": [1, 2, 3], "b": [7, 8, 9], "c": [4, 5, 6]}.items():
        labelled(tmp_path, "Maze", method, scores)
    return tmp_path


def test_the_best_comes_first_and_three_runs_give_no_certainty(runs):
    analysis = analysed(runs)
    assert list(analysis.tasks[0].methods) == ["b", "c", "a"]
    assert verdicts(analysis) == [
        "Maze: b leads c by 3.00, with 8.00 against 5.00. Every run of the first is ahead, but with 3 and 3 "
        "runs no test can rule out luck."
    ]
    assert analysis.comparisons[0].improvements["b", "c"] == pytest.approx((1, 0.4385, 1), abs=1e-4)


def test_four_runs_that_are_all_ahead_are_two_of_seventy_orders():
    assert "unlikely to be luck (p = 0.029" in surety(np.arange(4.0) + 4, np.arange(4.0))
    assert "may well be luck" in surety(np.arange(4.0) + 1, np.arange(4.0))


def styled(runs, **looks):
    return analyse([runs], metric=None, baseline="a", repetitions=100, seed=0, looks=Looks(**looks))


def test_methods_can_be_ordered_renamed_and_coloured(runs):
    analysis = styled(runs, order=["a"], names={"a": "Ours"}, colors={"Ours": "red"})
    assert list(analysis.tasks[0].methods) == ["Ours", "b", "c"]
    assert method_styles(analysis)["Ours"]["color"] == "red"
    assert ("b", "Ours") in analysis.comparisons[0].improvements


@pytest.mark.parametrize(
    ("looks", "cause"),
    [
        ({"order": ["d"]}, "not among"),
        ({"names": {"a": "b"}}, "mix their runs"),
        ({"colors": {"a": "rde"}}, "no colour"),
    ],
)
def test_looks_that_cannot_be_had_are_refused(runs, looks, cause):
    with pytest.raises(ConfigError, match=cause):
        styled(runs, **looks)


def test_the_command_takes_names_and_colours_as_people_type_them(runs):
    looks = [
        "names={a:Counts (ours),b:'B, tuned',Maze:The maze}",
        "colors={'Counts (ours)':#1b9e77,c:tab:blue}",
    ]
    main(["report", f"runs={runs}", "repetitions=100", "order=[Counts (ours)]", *looks])
    rows = (runs / "report" / "scores.md").read_text().replace("\\", "").splitlines()[2:4]
    assert [[cell.strip() for cell in row.split("|")[1:3]] for row in rows] == [
        ["The maze", "Counts (ours)"],
        ["The maze", "B, tuned"],
    ]
