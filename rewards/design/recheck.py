"""Taking over a search of the first release, whose compiler gave some programs other values than Python's."""

import logging
import math

from ...core.files import move_aside
from ..programs import ProgramError
from .session import DesignSession

logger = logging.getLogger("scoutrl")


def recheck(session: DesignSession) -> None:
    """Forget what was measured of each program that now gives other rewards on the stored episodes."""
    for candidate in (each for each in session.ledger.candidates if each.is_valid):
        if candidate.dropped.startswith("equivalent"):
            candidate.dropped = ""  # the search decides that again
        try:
            now = session.own_return(candidate, session.sample)
        except ProgramError as error:
            candidate.is_valid, candidate.trials = False, []
            candidate.errors.append(str(error))
            continue
        then = candidate.trials[0].own_return if candidate.trials else None
        if now and then and not math.isclose(now.mean, then.mean, rel_tol=1e-4, abs_tol=1e-3 * now.error):
            logger.warning(f"{candidate.name} was trained on wrongly computed rewards, so it starts again.")
            candidate.trials, candidate.dropped = [], ""
            if (folder := session.directory.folder_of(candidate)).exists():
                move_aside(folder)
