"""HTML pages in which text stays text."""

import html
from collections.abc import Iterable, Sequence

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: 1rem 0 }
th, td { text-align: left; vertical-align: top; padding: .3rem .8rem .3rem 0 }
tr { border-bottom: 1px solid #d8dde4 }
td, p, h1 { overflow-wrap: anywhere }
td:first-child { min-width: 10rem }
pre { background: #f4f6f8; padding: .7rem; white-space: pre-wrap; overflow-wrap: anywhere; font-size: 13px }
h2 { margin-top: 2.2rem } img, video { max-width: 100% } .warning { color: #a23b00 }
.number { white-space: nowrap; font-variant-numeric: tabular-nums } small { color: #5c6670 }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src 'self' file:"


class Markup(str):
    """HTML that `tag` has made. Any other string is escaped wherever it goes."""


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """A trailing underscore is dropped from an attribute's name, as in `class_`."""
    opening = "".join(f' {key.rstrip("_")}="{html.escape(str(value))}"' for key, value in attributes.items())
    inside = "".join(each if isinstance(each, Markup) else html.escape(str(each)) for each in children)
    return Markup(f"<{name}{opening}>" + ("" if name in ("img", "meta") else f"{inside}</{name}>"))


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Markup:
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("tr", *(tag("th", cell) for cell in header)), *body)


def page(title: str, *parts: Markup) -> str:
    """A whole page that runs no script and fetches nothing."""
    policy = tag("meta", **{"http-equiv": "Content-Security-Policy", "content": _POLICY})
    head = tag(
        "head", tag("meta", charset="utf-8"), policy, tag("title", title), tag("style", Markup(_STYLE))
    )
    text = "<!doctype html>\n" + tag("html", head, tag("body", tag("h1", title), *parts), lang="en") + "\n"
    return text.encode(errors="replace").decode()  # JSON can hold halves of characters, and UTF-8 cannot
