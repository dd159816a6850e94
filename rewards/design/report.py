"""The page that shows every candidate of a design run."""

from collections.abc import Iterator

from ...core.pages import Markup, page, table, tag
from .candidates import Candidate, ranked
from .session import DesignSession


def report(session: DesignSession, best: Candidate | None) -> str:
    candidates = session.ledger.candidates
    order = ranked(candidates) + [each for each in candidates if not each.is_ranked] + session.ledger.controls
    at_once = sum(each.is_valid and not each.errors for each in candidates)
    parts = [
        tag(
            "p",
            f"{session.env.name}, by the method {session.settings.method}. "
            f"Fitness is {session.fitness.description}: its mean over {session.settings.episodes} episodes, "
            f"± its standard error. Random actions get {session.baseline}.",
        ),
        tag(
            "p",
            f"Of {len(candidates)} programs, {at_once} were valid at once and "
            f"{sum(each.is_valid for each in candidates)} after repair. "
            f"{session.transcript.tokens_used:,} tokens were used.",
        ),
        tag("p", tag("strong", f"Chosen: {best.name}." if best else "No candidate could be trained.")),
    ]
    if best and (session.directory.path / "video.mp4").exists():
        parts.append(tag("video", src="video.mp4", controls="", width=360))
    rows = ((tag("a", each.name, href=f"#c{index}"), each.status) for index, each in enumerate(order))
    parts.append(table(["Candidate", "Result"], rows))
    for index, candidate in enumerate(order):
        parts += [tag("h2", candidate.name, id=f"c{index}"), *_details(candidate)]
    parts.append(tag("h2", "Exchanges"))
    for exchange in session.transcript.exchanges:
        said = [(each["role"], each["content"]) for each in exchange.messages] + [
            ("reply", exchange.reply.text)
        ]
        turns = (part for role, text in said for part in (tag("em", role), tag("pre", text)))
        parts.append(tag("details", tag("summary", exchange.label), *turns))
    return page(f"Reward design: {session.task}", *parts)


def _details(candidate: Candidate) -> Iterator[Markup]:
    yield tag(
        "p", candidate.status, class_="warning" if candidate.is_flagged or not candidate.is_ranked else ""
    )
    yield from (tag("p", note) for note in candidate.notes)
    if candidate.source:
        yield tag("pre", candidate.source)
    if repaired := candidate.errors[: None if candidate.is_valid else -1]:
        yield tag("p", "Sent back for repair:")
        yield tag("ol", *(tag("li", error) for error in repaired))
    if candidate.is_ranked:
        rows = (
            (f"{each.steps:,}" if each.steps else "random actions", each.fitness, each.own_return or "")
            for each in candidate.trials
        )
        yield table(["Steps", "Fitness", "Return under its own reward"], rows)
        terms = candidate.trials[-1].terms.items()
        yield table(
            ["Term", "Its mean for a step, from the start of training to the end"],
            ((name, " → ".join(f"{value:.3g}" for value in values)) for name, values in terms),
        )
        yield tag("pre", candidate.trials[-1].behaviour)
