"""Choosing a design run's winner, and writing its results."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...core.errors import TrainingError
from ...core.files import write_text
from ...core.pages import render
from .candidates import Candidate, ranked
from .session import DesignSession
from .verdict import baselines, learning_curves, tied_with, verdict

logger = logging.getLogger("scoutrl")


def write_report(session: DesignSession) -> Candidate | None:
    """Returns the candidate that it names as chosen."""
    ledger, best = session.ledger, None
    if order := ranked(ledger.candidates):
        # A person who gives feedback and no fitness is the only true measure that there is.
        best = ledger.latest if ledger.feedback and not session.settings.fitness else order[0]
    unranked = [each for each in ledger.candidates if not each.is_ranked]
    page = render(
        Path(__file__).with_name("report.html"),
        title=f"Reward design: {session.task}",
        session=session,
        best=best,
        verdict=best and verdict(session, best),
        curves=best and learning_curves(session, best),
        candidates=order + unranked + ledger.controls,
        has_video=best is not None and (session.directory.path / "video.mp4").exists(),
    )
    write_text(session.directory.report_file, page)
    return best


def publish(
    session: DesignSession, control: Candidate | None, film: Callable[[Path], None] | None
) -> Candidate:
    """Write the results, and return the winner. `film` makes the video of a candidate's folder."""
    directory, ledger = session.directory, session.ledger
    (directory.path / "video.mp4").unlink(missing_ok=True)
    if (best := write_report(session)) is None:
        reasons = "".join(f"\n  {each.name}: {each.status}" for each in ledger.candidates)
        raise TrainingError(
            f"No candidate could be trained.{reasons}\nEvery exchange is in {directory.transcript_file}. "
            "Try more repairs or a stronger model in another run_dir, or more rounds of a search."
        )
    has_learned = all(best.trials[-1].fitness.exceeds(each) for each in baselines(session).values())
    logger.log(logging.INFO if has_learned else logging.WARNING, verdict(session, best))
    directory.copy_from(best, "reward.py", "policy.pt", "config.yaml")
    directory.write_summary(_summary(session, best, control))
    # Videos come last, so that no fault in drawing can cost a result.
    for candidate in (best, ledger.latest) if ledger.feedback else (best,):
        if film and not (directory.folder_of(candidate) / "video.mp4").exists():
            try:
                film(directory.folder_of(candidate))
            except Exception as error:  # drawing runs the user's code and a graphics driver
                logger.warning(f"There is no video: {error}")
    if (directory.folder_of(best) / "video.mp4").exists():
        directory.copy_from(best, "video.mp4")
        write_report(session)
    return best


def _summary(session: DesignSession, best: Candidate, control: Candidate | None) -> dict[str, Any]:
    settings, candidates = session.ledger.settings, session.ledger.candidates
    return {key: settings[key] for key in ("env", "task", "method", "seed")} | {
        "algo": settings["algo"]["name"],
        "best": best.name,
        "steps": best.trials[-1].steps,
        "fitness": best.trials[-1].fitness.mean,
        "random_fitness": session.baseline.mean,
        "idle_fitness": session.ledger.idle and session.ledger.idle.mean,
        "tied_with": [each.name for each in tied_with(best, candidates)],
        "control_fitness": control.trials[-1].fitness.mean if control and control.is_ranked else None,
        "candidates": len(candidates),
        "valid_at_once": sum(each.is_valid and not each.errors for each in candidates),
        "valid_after_repair": sum(each.is_valid for each in candidates),
        "flagged": [each.name for each in candidates if each.is_flagged],
        "tokens": session.transcript.tokens_used,
    }
