"""`scoutrl report`."""

from typing import Any

from ...benchmarks.report import write_report
from ..hydra_app import verb_main


@verb_main("report")
def main(values: dict[str, Any]) -> None:
    runs = values["runs"] if isinstance(values["runs"], list) else [values["runs"]]
    out, title, metric, baseline = (
        None if values[key] in (None, "") else str(values[key])
        for key in ("out", "title", "metric", "baseline")
    )
    page = write_report(
        [str(each) for each in runs if each not in (None, "")],
        out,
        title=title,
        metric=metric,
        baseline=baseline,
        repetitions=values["repetitions"],
        seed=values["seed"],
    )
    print(f"Wrote {page}, with its figures and tables beside it.")
