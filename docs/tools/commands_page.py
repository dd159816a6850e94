"""The reference page of commands, from the text of their `--help`."""

import re

from markdown_text import table

from scoutrl.cli.help import VERBS, verb_keys

_INTRODUCTION = """\
# Commands

A command is `scoutrl`, a verb, and any number of `key=value` words. `scoutrl VERB --help` prints the same
keys as this page. A default of `null` means that the key is not set. The `algo.` and `reward.` keys are in
[algorithm settings](algorithm-settings.md) and [reward settings](reward-settings.md), and the `llm.` keys
are in [language models](language-models.md)."""
_CODE = re.compile(r"(?<![`\w.])(?:[\w.]+=\S*[\w\]]|\[\S+\]|module:\w+|module\.name)")


def commands() -> str:
    parts = [_INTRODUCTION]
    for verb, (summary, example) in VERBS.items():
        parts.append(f"## {verb}\n\n{summary}\n\n```text\n{example}\n```")
        if keys := re.findall(r"^(\w+): (.*?) +# (.*)", verb_keys(verb), re.MULTILINE):
            rows = [(f"`{key}`", f"`{default}`", _with_code_marked(text)) for key, default, text in keys]
            parts.append(table(["Key", "Default", "Meaning"], rows))
    return "\n\n".join(parts)


def _with_code_marked(text: str) -> str:
    pieces = re.split(r"(`.*?`)", text)
    return "".join(piece if piece.startswith("`") else _CODE.sub(r"`\g<0>`", piece) for piece in pieces)
