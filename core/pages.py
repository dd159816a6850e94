"""HTML pages in which text stays text."""

from pathlib import Path
from typing import Any

import jinja2


def render(template: Path, **values: Any) -> str:
    """Fill a Jinja template that extends `page.html`, which needs a `title`. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    text = environment.get_template(template.name).render(values).lstrip() + "\n"
    return text.encode(errors="replace").decode()  # JSON can hold halves of characters, and UTF-8 cannot
