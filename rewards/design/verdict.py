"""Why a search's winner won, or that it is a tie, in words and as learning curves."""

import base64
import io
from collections.abc import Sequence

from .candidates import Candidate, Estimate, ranked
from .session import DesignSession


def tied_with(best: Candidate, candidates: Sequence[Candidate]) -> list[Candidate]:
    fitness = best.trials[-1].fitness
    return [
        each
        for each in ranked(list(candidates))
        if each is not best and not fitness.exceeds(each.trials[-1].fitness)
    ]


def baselines(session: DesignSession) -> dict[str, Estimate]:
    found = {"random actions": session.baseline, "doing nothing": session.ledger.idle}
    return {name: each for name, each in found.items() if each is not None}


def verdict(session: DesignSession, best: Candidate) -> str:
    fitness, order = best.trials[-1].fitness, ranked(session.ledger.candidates)
    others, tied = [each for each in order if each is not best], tied_with(best, order)
    if best is not order[0]:
        among = "was kept because it follows the latest feedback"
    elif tied:
        among = f"ties with {'; '.join(each.name for each in tied)}: the differences are within the noise"
    elif others:
        second, steps = others[0], best.trials[-1].steps
        among = f"beat the next best, {second.name} with {second.trials[-1].fitness}, by more than the noise"
        if (fewer := second.trials[-1].steps) < steps:
            among += f". It had {steps:,} steps, while that one was dropped after {fewer:,}"
    else:
        among = "is the only candidate that was trained"
    compared = baselines(session) | {
        f"training on the reward of {each.name}": each.trials[-1].fitness
        for each in session.ledger.controls
        if each.is_ranked
    }
    sentences = [f"{best.name.capitalize()}, with the fitness {fitness}, {among}."]
    if session.baseline is not None and not fitness.exceeds(session.baseline):
        sentences.insert(0, "The search failed: its choice does not beat random actions.")
    if best.is_flagged:
        sentences.append("Its own reward rose while its fitness did not.")
    for name, other in compared.items():
        relation = (
            "better than"
            if fitness.exceeds(other)
            else "worse than"
            if other.exceeds(fitness)
            else "no better than"
        )
        sentences.append(f"It is {relation} {name} ({other}).")
    return " ".join(sentences)


def learning_curves(session: DesignSession, best: Candidate) -> str:
    """A PNG image in base 64."""
    from matplotlib.figure import Figure  # slow to import, and every run imports this module
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(8, 4), dpi=100, layout="constrained")
    axes, ledger = figure.subplots(), session.ledger
    for each in (*ranked(ledger.candidates), *ranked(ledger.controls)):
        steps, means, errors = zip(
            *((t.steps, t.fitness.mean, t.fitness.error) for t in each.trials), strict=True
        )
        style = {
            "linewidth": 3 if each is best else 1.2,
            "linestyle": "--" if each in ledger.controls else "-",
        }
        axes.errorbar(steps, means, errors, marker="o", markersize=3, capsize=2, label=each.name, **style)  # type: ignore[arg-type]
    for (name, estimate), dashes in zip(baselines(session).items(), (":", "-."), strict=False):
        axes.axhline(estimate.mean, color="0.45", linewidth=1, linestyle=dashes, label=name)
    axes.set(xlabel="Steps of training", ylabel="Fitness")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    figure.savefig(image := io.BytesIO(), format="png")
    return base64.b64encode(image.getvalue()).decode()
