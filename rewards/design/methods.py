"""The methods of reward design. Each is a short recipe over a design session's parts."""

import ast
import functools
import math
import re
from collections.abc import Callable

from ...core.rollout.recording import Episodes
from ..learned.lare import LaRe
from ..llm import BudgetExceeded, Message
from ..machines import Machine
from ..programs import CompiledProgram, ProgramError
from .candidates import Candidate, ranked, still_in_the_race
from .prompting import assistant, user
from .session import DesignSession, Form, NoAnswer

_SHARES = (0.25, 0.5, 1.0)  # of the budget: for all of a round, for its better half, and for its best
_DENSE_WEIGHT = 0.1
_REFLECTIONS = {"write": "reflect", "subgoals": "other_subgoals"}


def search(session: DesignSession, template: str = "write") -> None:
    """Rounds of candidates with reflection (Ma et al., 2024), trained by successive halving."""
    earlier: list[Candidate] = []
    for number in range(1, session.settings.rounds + 1):
        messages = session.opening(template)
        if leaders := ranked(earlier):
            messages += [
                assistant(leaders[0].source),
                session.with_frames(leaders[0], user(_REFLECTIONS[template], **session.outcome(leaders[0]))),
            ]
        field: list[Candidate] = []
        try:
            for index in range(1, session.settings.candidates + 1):
                name = f"round {number}, candidate {index}"
                field.append(session.candidate(name, functools.partial(session.write, name, messages)))
                session.drop_if_equivalent(field[-1])
        except BudgetExceeded:
            _race(session, field)  # what has been paid for is still worth trying
            raise
        _race(session, field)
        earlier += field


def _race(session: DesignSession, field: list[Candidate]) -> None:
    racing = field
    for stage, share in enumerate(_SHARES, start=1):
        trials = session.trials(racing, stage, share)
        results = [(trial.fitness, each) for each, trial in zip(racing, trials, strict=True) if trial]
        racing = still_in_the_race(results, math.ceil(len(results) / 2) if stage == 1 else 1)
    # If the leader fails or falls back, the next takes over: only a fully trained one can win.
    while (leaders := ranked(field)) and (stage := len(leaders[0].trials)) <= len(_SHARES):
        session.trial(leaders[0], stage, _SHARES[stage - 1])


def text2reward(session: DesignSession) -> None:
    """One program, then one more for each piece of a person's feedback (Xie et al., 2024)."""
    messages = session.opening("write")
    latest: Candidate | None = None
    for number, feedback in enumerate(["", *session.ledger.feedback], start=1):
        if latest:
            behaviour = latest.trials[-1].behaviour
            messages += [
                assistant(latest.source),
                session.with_frames(latest, user("feedback", behaviour=behaviour, feedback=feedback)),
            ]
        elif feedback:
            messages[-1]["content"] += f"\n\n{feedback}"
        name, notes = f"round {number}", [f"Feedback: {feedback}"] if feedback else []
        candidate = session.candidate(name, functools.partial(session.write, name, messages, notes))
        latest = candidate if session.trial(candidate) else None


def auto_mc(session: DesignSession) -> None:
    """A Designer, a Critic and a Trajectory Analyzer (Li et al., 2024)."""
    latest: Candidate | None = None
    for number in range(1, session.settings.rounds + 1):
        name = f"round {number}"
        candidate = session.candidate(name, functools.partial(_design_and_criticise, session, name, latest))
        session.drop_if_equivalent(candidate)
        latest = candidate if session.trial(candidate) else latest


def _design_and_criticise(session: DesignSession, name: str, latest: Candidate | None) -> Candidate:
    messages, notes = session.opening("designer"), []
    if latest:
        request = user("analyzer", task=session.task, source=latest.source, **session.outcome(latest))
        request = session.with_frames(latest, request)
        messages.append(assistant(latest.source))
        try:
            analysis = session.consult(f"{name}, analyzer", request)
            messages.append(user("revise", reviewer="An analyst of its failures", review=analysis))
            notes.append(f"Analyzer: {analysis}")
        except NoAnswer as fault:
            messages.append(user("revise", reviewer="Its evaluation", review=latest.trials[-1].failures))
            notes.append(f"The Analyzer gave no analysis. {fault}")
    candidate = session.write(f"{name}, designer", messages, notes)
    for attempt in range(1, 1 + session.settings.repairs * candidate.is_valid):
        request = user("critic", environment=session.environment, task=session.task, source=candidate.source)
        try:
            review = session.consult(f"{name}, critic {attempt}", request, _lacks_a_verdict)
        except NoAnswer as fault:
            candidate.notes.append(f"The Critic gave no verdict, so this program is not approved. {fault}")
            break
        candidate.notes.append(f"Critic: {review}")
        if _verdict(review) == "ACCEPT":
            break
        asked: list[Message] = [
            *messages,
            assistant(candidate.source),
            user("revise", reviewer="A critic", review=review),
        ]
        revised = session.write(f"{name}, revision {attempt}", asked)
        if not revised.is_valid:
            break
        candidate.source = revised.source
    return candidate


def _verdict(review: str) -> str:
    """The last stated verdict. A word within a sentence, as in "I cannot accept this", is none."""
    stated = re.findall(r"VERDICT(?: IS)?\W*(ACCEPT|REVISE)", review.upper())
    alone = re.findall(r"(?:^|[.!] )\W*(ACCEPT|REVISE)\W*$", review.upper(), re.MULTILINE)
    return str((stated or alone or [""])[-1])


def _lacks_a_verdict(review: str) -> str:
    return "" if _verdict(review) else "The reply had neither ACCEPT nor REVISE as its verdict."


def with_signs(source: str) -> str:
    """The Designer's code, followed by the function that rewards the signs of its two parts."""
    defined = {node.name: node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)}
    calls = {}
    for part in ("dense", "sparse"):
        if part not in defined:
            raise ProgramError(
                f"There is no function `{part}`. Define `def {part}(s, action, prev, memory):`."
            )
        names = [argument.arg for argument in defined[part].args.args]
        if not set(names) <= {"s", "action", "prev", "memory"}:
            raise ProgramError(f"Line {defined[part].lineno}: write `def {part}(s, action, prev, memory):`.")
        calls[part] = f"np.sign({part}({', '.join(names)}))"
    return (
        f"{source.rstrip()}\n\n\ndef reward(s, action, prev, memory):\n"
        f"    return {{'dense': {_DENSE_WEIGHT} * {calls['dense']}, 'sparse': {calls['sparse']}}}\n"
    )


def lare(session: DesignSession) -> None:
    """Drafts of latent reward factors, merged into one function (Qu et al., 2025)."""
    session.trial(session.candidate("factors", functools.partial(_draft_and_merge, session)))


def _draft_and_merge(session: DesignSession) -> Candidate:
    system, request = session.opening("factors")
    drafts = [
        session.write(f"draft {index + 1}", [system, request]) for index in range(session.settings.candidates)
    ]
    valid = [each for each in drafts if each.is_valid]
    if len(valid) < 2:
        return (valid or drafts)[0]
    listing = "\n\n".join(assistant(each.source)["content"] for each in valid)
    merged = session.write("merge", [system, user("merge", request=request["content"], drafts=listing)])
    return merged if merged.is_valid else valid[0]


def _require_conditions(program: CompiledProgram, sample: Episodes) -> None:
    for name, values in program.dry_run(sample.steps, rows=sample.running).items():
        if ((values != 0) & (values != 1)).any():
            raise ProgramError(
                f"the subgoal {name!r} gives a number. Write a condition, which is true or false."
            )


METHODS: dict[str, tuple[Callable[[DesignSession], None], Form]] = {
    "search": (search, Form()),
    "text2reward": (text2reward, Form()),
    "auto_mc": (auto_mc, Form(function="dense", complete=with_signs)),
    "lare": (lare, Form(function="factors", entry="factors", reward=lambda source: LaRe(source=source))),
    "subgoals": (
        functools.partial(search, template="subgoals"),
        Form(
            function="stages",
            entry="stages",
            reward=lambda source: Machine(source=source),
            check=_require_conditions,
            task_weight=1.0,
        ),
    ),
}
