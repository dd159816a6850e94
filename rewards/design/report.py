"""The page that shows every candidate of a design run."""

from pathlib import Path

from ...core.pages import render
from .candidates import Candidate, ranked
from .session import DesignSession


def report(session: DesignSession, best: Candidate | None) -> str:
    candidates = session.ledger.candidates
    unranked = [each for each in candidates if not each.is_ranked]
    return render(
        Path(__file__).with_name("report.html"),
        title=f"Reward design: {session.task}",
        session=session,
        best=best,
        candidates=ranked(candidates) + unranked + session.ledger.controls,
        has_video=best is not None and (session.directory.path / "video.mp4").exists(),
    )
