"""Taking over a search of the first release, whose compiler gave some programs other values than Python's."""

import logging
import math

from ...core.files import move_aside
from ...core.policy import Policy
from ...core.run.directory import RunDirectory
from ..programs import ProgramError
from .candidates import Candidate, Estimate
from .session import DesignSession

logger = logging.getLogger("scoutrl")


def recheck(session: DesignSession) -> None:
    """Forget what was measured of each program that now gives other rewards on the same episodes."""
    for candidate in (each for each in session.ledger.candidates if each.is_valid):
        if candidate.dropped.startswith("equivalent"):
            candidate.dropped = ""  # the search decides that again
        try:
            was_wrong = _was_wrong(session, candidate)
        except ProgramError as error:
            candidate.is_valid, candidate.trials = False, []
            candidate.errors.append(str(error))
            continue
        if was_wrong:
            logger.warning(f"{candidate.name} was trained on wrongly computed rewards, so it starts again.")
            candidate.trials, candidate.dropped = [], ""
            if (folder := session.directory.folder_of(candidate)).exists():
                move_aside(folder)


def _was_wrong(session: DesignSession, candidate: Candidate) -> bool:
    on_sample = session.own_return(candidate, session.sample)
    if not candidate.trials:
        return False
    if _differ(on_sample, candidate.trials[0].own_return):
        return True
    # Random actions may never earn a term that the trained policy does.
    file = RunDirectory(session.directory.folder_of(candidate)).policy_file
    if not on_sample or not file.exists():
        return False
    then = candidate.trials[-1]
    now = session.measure_again(candidate, Policy.load(file))
    are_the_same_episodes = not _differ(now.fitness, then.fitness)
    return are_the_same_episodes and _differ(now.own_return, then.own_return)


def _differ(now: Estimate | None, then: Estimate | None) -> bool:
    if not now or not then:
        return False
    return not math.isclose(now.mean, then.mean, rel_tol=1e-4, abs_tol=1e-3 * now.error)
