"""Pieces of Markdown that the generated pages share."""

import inspect
import re
from collections.abc import Iterable, Sequence

ARGUMENTS = re.compile(r"^(?:Args|Options):$", re.MULTILINE)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def docstring_arguments(docstring: str) -> list[tuple[str, str]]:
    """The names and the text of each entry under `Args:` or `Options:`."""
    section = "".join(ARGUMENTS.split(inspect.cleandoc(docstring))[1:])
    entries = re.findall(r"^    (\*{0,2}\w[\w, ]*): (.*(?:\n {8}.*)*)", section, re.MULTILINE)
    return [(names, " ".join(text.split())) for names, text in entries]
