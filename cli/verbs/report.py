"""`scoutrl report`."""

from typing import Any

from ...benchmarks.report import write_report
from ..hydra_app import verb_main
from ..overrides import read_mapping


@verb_main("report")
def main(values: dict[str, Any]) -> None:
    runs = values["runs"] if isinstance(values["runs"], list) else [values["runs"]]
    out, title, metric, baseline = (
        None if values[key] in (None, "") else str(values[key])
        for key in ("out", "title", "metric", "baseline")
    )
    names = values["evaluation"] if isinstance(values["evaluation"], list) else [values["evaluation"]]
    page = write_report(
        [str(each) for each in runs if each not in (None, "")],
        out,
        title=title,
        metric=metric,
        evaluation=[str(each) for each in names if each not in (None, "")],
        baseline=baseline,
        order=values["order"],
        names=read_mapping("names", values["names"]),
        colors=read_mapping("colors", values["colors"]),
        repetitions=values["repetitions"],
        seed=values["seed"],
    )
    print(f"Wrote {page}, with its figures and tables beside it.")
