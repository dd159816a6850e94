"""Writes the pages of the manual that come from the code and from the results. `make docs` runs it."""

from pathlib import Path

from api_page import api
from commands_page import commands
from results_page import results
from settings_pages import algorithm_settings, reward_settings

_PAGES = {
    "reference/api.md": api,
    "reference/commands.md": commands,
    "reference/algorithm-settings.md": algorithm_settings,
    "reference/reward-settings.md": reward_settings,
    "results.md": results,
}


def generated_pages() -> dict[Path, str]:
    notice = "<!-- `make docs` writes this page. Change its source in docs/tools, or the code. -->"
    return {Path(__file__).parents[1] / name: f"{write()}\n\n{notice}\n" for name, write in _PAGES.items()}


if __name__ == "__main__":
    for file, text in generated_pages().items():
        file.write_text(text, encoding="utf-8")
