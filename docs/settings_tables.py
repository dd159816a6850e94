"""Writes the manual's tables of settings from the classes that define them. `make docs` runs it.

A table stands between `<!-- settings algo: ppo sac -->` and `<!-- end -->`.
The other groups are `reward` and `design`. After `beyond`, a name says whose settings are left out.
"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

from scoutrl.algos import DesignSettings
from scoutrl.cli.registry import METHODS, locate, reward_configs
from scoutrl.cli.verbs.list import override_text

_TABLE = re.compile(r"(<!-- settings (\w+): ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_OF_MANY_REWARDS = {
    "weight": "Multiplies the reward.",
    "hidden": "The widths of the networks' layers.",
    "lr": "Adam's learning rate.",
    "batch_size": "Steps for each update of the networks.",
    "train_share": "The share of each rollout that the networks learn from, but at least four batches. By "
    "default a quarter.",
    "normalize": "Divide by the running `mean` size, the `std`, the `std` of the `return`, or `none`.",
}


def settings_of(group: str, name: str) -> Iterator[tuple[str, str, str]]:
    """Each key, its meaning and its default."""
    if group != "reward":
        config = DesignSettings if group == "design" else METHODS[name].Config
        meanings = config.descriptions()
        for key, value in config().to_dict().items():
            yield key, meanings[key], override_text(value)
        return
    reward = locate(reward_configs()[name]["_target_"], "reward")
    meanings = dict(_OF_MANY_REWARDS)
    for documented in reversed(getattr(reward, "__mro__", [reward])):
        arguments = inspect.cleandoc(documented.__doc__ or "").partition("Args:")[2]
        for keys, text in re.findall(r"^    (\w[\w, ]*): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE):
            meanings |= dict.fromkeys(keys.split(", "), " ".join(text.split()))
    for key, parameter in inspect.signature(reward).parameters.items():
        is_required = parameter.default is parameter.empty
        yield key, meanings[key], "(required)" if is_required else override_text(parameter.default)


def table(group: str, names: list[str]) -> str:
    """Settings with one meaning share a row, which says whose they are unless they are everyone's."""
    rows: dict[tuple[str, str], dict[str, list[str]]] = {}
    inherited = set(settings_of(group, names[-1])) if "beyond" in names else set()
    names = names[:-2] if inherited else names
    for name in names:
        for key, meaning, default in settings_of(group, name):
            if (key, meaning, default) not in inherited:
                rows.setdefault((key, meaning), {}).setdefault(default, []).append(name)
    lines = [f"| {'Key' if group == 'design' else f'`{group}.`'} | Default | Meaning |", "|---|---|---|"]
    order = list(dict.fromkeys(key for key, _ in rows))
    for (key, meaning), defaults in sorted(rows.items(), key=lambda row: order.index(row[0][0])):
        cells = [
            f"`{value}`" + (f" for {', '.join(of)}" if of != names else "") for value, of in defaults.items()
        ]
        lines.append(f"| `{key}` | {'; '.join(cells)} | " + meaning.replace("|", "\\|") + " |")
    return "\n".join(lines) + "\n"


def with_tables(page: str) -> str:
    return _TABLE.sub(lambda found: found[1] + table(found[2], found[3].split()) + found[4], page)


if __name__ == "__main__":
    for file in Path(__file__).parent.glob("*.md"):
        file.write_text(with_tables(file.read_text(encoding="utf-8")), encoding="utf-8")
