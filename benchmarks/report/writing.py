"""Writing a report's files."""

import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib

from ...core.errors import ConfigError
from ...core.files import PathLike, write_text, writing
from ...core.settings import PositiveInt, Whole, checked
from ..plots.training import save_figure
from .analysis import Analysis, analyse
from .figures import FIGURES, SETTINGS, draw_figures
from .finding import first_folder
from .formats import as_csv, as_markdown
from .looks import Looks
from .page import report_page
from .tables import point_tables, summary_tables

logger = logging.getLogger("scoutrl")
_FEWEST_REPETITIONS = 100


def write_report(
    runs: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    title: str | None = None,
    notes: Sequence[str] = (),
    metric: str | None = None,
    evaluation: str | Sequence[str] | None = None,
    baseline: str | None = None,
    order: Sequence[str] = (),
    names: Mapping[str, str] | None = None,
    colors: Mapping[str, str] | None = None,
    repetitions: int = 10_000,
    seed: int = 0,
) -> Path:
    """Write a page, figures and tables, and return the page's path.

    Args:
        runs: Run directories, folders to search for them, or glob patterns. A run without a score is listed
            as left out; it is an error only if none has one.
        out: The folder to write into; by default `report` in the first of `runs`.
        title: The page's heading.
        notes: Lines of plain text for the top of the page.
        metric: The key of summary.json to score by, in place of each run's own.
        evaluation: The name of a stored result of `scoutrl eval` to score by. Several are a task each.
        baseline: The method to give every probability of improvement against.
        order: Methods to show first, in this order. The others follow, best first.
        names: What to call methods, in place of their own names.
        colors: Their colours, as Matplotlib names them.
        repetitions: Bootstrap resamples.
        seed: Of the resampling.
    """
    places = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    repetitions, seed = checked("repetitions", repetitions, PositiveInt), checked("seed", seed, Whole)
    if repetitions < _FEWEST_REPETITIONS:
        raise ConfigError(
            f"A 95% interval needs {_FEWEST_REPETITIONS} repetitions or more, got {repetitions}."
        )
    evaluations = [evaluation] if isinstance(evaluation, str) else list(evaluation or ())
    analysis = analyse(
        places,
        metric=metric,
        evaluations=evaluations,
        looks=Looks(order, names or {}, colors or {}),
        baseline=baseline,
        repetitions=repetitions,
        seed=seed,
    )
    folder = first_folder(places[0]) / "report" if out is None else Path(out).expanduser()
    if os.path.isfile(folder):
        raise ConfigError(f"{folder} is a file, and a report needs a folder. Choose another with out=.")
    for reason in analysis.left_out.values():
        logger.warning(f"Left out: {reason}")
    for warning in analysis.warnings:
        logger.warning(warning)
    tables = summary_tables(analysis)
    for name, table in (tables | point_tables(analysis)).items():
        write_text(folder / f"{name}.csv", as_csv(table))
    for name, table in tables.items():
        write_text(folder / f"{name}.md", as_markdown(table))
    images = _write_figures(analysis, folder)
    page = folder / "index.html"
    write_text(page, report_page(analysis, title or "Scout RL report", notes, tables, images))
    return page


def _write_figures(analysis: Analysis, folder: Path) -> dict[str, bytes]:
    """The PNG files' contents, by name."""
    images = {}
    with matplotlib.rc_context(SETTINGS), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph .* missing")
        for name, figure in draw_figures(analysis):
            save_figure(figure, folder / f"{name}.png")
            figure.set_layout_engine("none")  # laying it out again would take as long as drawing it
            save_figure(figure, folder / f"{name}.pdf")
            images[name] = (folder / f"{name}.png").read_bytes()
    glyphs = "The figures' font lacks characters of some names. Set font.family in a matplotlibrc."
    for message in dict.fromkeys(glyphs if "Glyph" in str(each) else str(each.message) for each in caught):
        logger.warning(message)
    with writing(folder):
        for name in set(FIGURES) - images.keys():  # an earlier report's would pass for this one's
            for suffix in ("png", "pdf"):
                (folder / f"{name}.{suffix}").unlink(missing_ok=True)
    return images
