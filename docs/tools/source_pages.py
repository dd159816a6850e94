"""A MkDocs hook. A link to a file outside docs/ works in the repository, and here gets a page of the site."""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files, InclusionLevel

_DOCS = Path(__file__).resolve().parents[1]
_LINK = re.compile(r"(?<=\]\()\.\./[^)#]*(?=\))")


def on_files(files: Files, config: Any) -> Files:
    pages = [Path(each.abs_src_path) for each in files.documentation_pages()]
    linked = {
        (page.parent / link).resolve() for page in pages for link in _LINK.findall(page.read_text("utf-8"))
    }
    for path in sorted(path for path in linked if not path.is_relative_to(_DOCS)):
        name = _page_of(path).relative_to(_DOCS).as_posix()
        files.append(
            File.generated(config, name, content=_listing(path), inclusion=InclusionLevel.NOT_IN_NAV)
        )
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    folder = (_DOCS / page.file.src_uri).parent

    def within_site(link: re.Match[str]) -> str:
        path = (folder / link[0]).resolve()
        return (
            link[0]
            if path.is_relative_to(_DOCS)
            else Path(os.path.relpath(_page_of(path), folder)).as_posix()
        )

    return markdown if page.file.generated_by else _LINK.sub(within_site, markdown)


def _page_of(path: Path) -> Path:
    return _DOCS / "source" / f"{path.relative_to(_DOCS.parent)}.md"


def _listing(path: Path) -> str:
    parts = ["---\nsearch:\n  exclude: true\n---", f"# `{path.relative_to(_DOCS.parent).as_posix()}`"]
    for file in sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]:
        heading = [f"## `{file.name}`"] if path.is_dir() else []
        language = {".py": "python", ".yaml": "yaml", ".xml": "xml"}.get(file.suffix, "text")
        parts += [*heading, f"``````{language}\n{file.read_text('utf-8')}\n``````"]
    return "\n\n".join(parts)
