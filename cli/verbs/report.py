"""`scoutrl report`."""

from collections.abc import Sequence

from omegaconf import DictConfig

from ...benchmarks.report import write_report
from ..hydra_app import resolved, run_verb


def main(arguments: Sequence[str]) -> None:
    run_verb("report", report, arguments)


def report(config: DictConfig) -> None:
    values = resolved(config, "report")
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
