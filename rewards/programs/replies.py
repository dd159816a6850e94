"""Finding the program in a language model's reply."""

import ast
import contextlib
import itertools
import re
from dataclasses import dataclass

from . import syntax
from .limits import MOST_REPLY_CHARACTERS, LimitError, ProgramError

_THINKING_ENDS = re.compile(r"</(?:think|thinking|reasoning)>", re.IGNORECASE)
_THINKING_STARTS = re.compile(r"<(?:think|thinking|reasoning)>", re.IGNORECASE)
_FENCE = re.compile(r"(?<![`~])(?:`{3,}|~{3,})(?![`~])")
_LANGUAGE = re.compile(r"[ \t]*[\w+-]*[ \t]*\n|[ \t]*(?:python3?|py) ", re.IGNORECASE)
_CONTINUATION = re.compile(r"[\s)\]}#]|$|(?:else|elif)\b")
_MOST_PIECES = 500


@dataclass(eq=False)
class _Statement:
    node: ast.stmt
    text: str
    gives: set[str]
    """The module's names that it defines or changes."""
    needs: set[str]

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def reads_state(self) -> bool:
        """Whether it is a function that a caller could use as a further part of the reward."""
        names = (
            {each.arg for each in self.node.args.args} if isinstance(self.node, ast.FunctionDef) else set()
        )
        return bool(names) and names <= set(syntax.PARAMETERS)


def extract_program(reply: str, function: str = "reward") -> str:
    """The last version of `function` in a reply, with what it needs and without example calls. It parses."""
    if len(reply) > MOST_REPLY_CHARACTERS:
        raise LimitError(f"the reply is over the limit of {MOST_REPLY_CHARACTERS:,} characters. Write less.")
    answer = _THINKING_STARTS.split(_THINKING_ENDS.split(syntax.normalized(reply))[-1])[0]
    header = re.compile(rf"^ *def +{re.escape(function)} *\(", re.MULTILINE)
    prose, blocks = _split(answer)
    if not any(header.search(block) for block in blocks):
        blocks += [_without_prose(text, header) for text in prose if header.search(text)]
    blocks = blocks[-_MOST_PIECES:]
    main: list[_Statement] = []
    for block in reversed([block for block in blocks if header.search(block)]):
        main = _statements(block)
        if any(function in each.gives and not _is_stub(each.node) for each in main):
            blocks.remove(block)
            break
    if not any(function in each.gives for each in main):
        raise ProgramError(
            f"the reply has no function `{function}`. Write `def {function}(s, action, prev, memory):` in "
            "one Python code block, outside any class."
        )
    others: list[_Statement] = []
    for block in blocks:
        with contextlib.suppress(ProgramError):
            others += _statements(block)
    source = _joined(_kept(main, others, function))
    syntax.parse(source)
    return source


def _split(answer: str) -> tuple[list[str], list[str]]:
    """The text outside fences, and the code within them."""
    parts, start, mark = [], 0, ""
    for fence in _FENCE.finditer(answer):
        before = answer[max(0, fence.start() - 80) : fence.start()].rpartition("\n")[2]
        after = answer[fence.end() : fence.end() + 80].partition("\n")[0]
        if mark:
            is_fence = fence[0].startswith(mark) and not (before.strip() and after.strip())
        else:
            is_fence = not before.strip() or (
                fence[0][0] == "`" and len(after.split()) < 2 and "." not in after
            )
        if is_fence or (mark and "\n" not in answer[start : fence.start()]):
            parts.append(answer[start : fence.start()])
            start, mark = fence.end(), "" if mark else fence[0]
    if mark and answer[start:].strip():
        raise ProgramError("the code block is cut off before its closing ```. Write a shorter program.")
    parts.append(answer[start:])
    blocks = [part[label.end() :] if (label := _LANGUAGE.match(part[:80])) else part for part in parts[1::2]]
    return parts[::2], [syntax.normalized(block) for block in blocks]


def _without_prose(text: str, header: re.Pattern[str]) -> str:
    """The pieces of unfenced text that are Python, and the function itself even if it is not."""
    indent = header.findall(text)[-1].partition("def")[0]
    lines = [line.removeprefix(indent) for line in text.split("\n")]
    with contextlib.suppress(ProgramError):
        syntax.parse("\n".join(lines))
        return "\n".join(lines)
    pieces: list[list[str]] = [[]]
    for line in lines:
        if not _CONTINUATION.match(line):
            pieces.append([])
        pieces[-1].append(line)
    code = []
    for piece in map("\n".join, pieces[-_MOST_PIECES:]):
        with contextlib.suppress(ProgramError):
            if not header.match(piece):
                syntax.parse(piece)
            code.append(piece)
    return "\n".join(code)


def _statements(block: str) -> list[_Statement]:
    lines, body = block.split("\n"), syntax.parse(block).body
    statements: list[_Statement] = []
    shares_lines = any(a.end_lineno == b.lineno for a, b in itertools.pairwise(body))
    for node in body:
        within = list(syntax.walk(node))
        bound = {name for each in within for name in syntax.names_bound(each)}
        read = {each.id for each in within if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)}
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            gives, needs = {node.name}, read - bound
        else:
            gives, needs = bound | {name for each in within if (name := _changed(each))}, read
        done = statements[-1].node.end_lineno or 0 if statements else 0
        text = syntax.written(node) if shares_lines else _with_comments(node, lines, done)
        statements.append(_Statement(node, text, gives, needs))
    return statements


def _with_comments(node: ast.stmt, lines: list[str], done: int) -> str:
    """Its text, with the comments just above it. The first `done` lines belong to other statements."""
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) - 1
    while first > done and lines[first - 1].startswith("#"):
        first -= 1
    return "\n".join(lines[first : node.end_lineno])


def _changed(node: ast.AST) -> str | None:
    match node:
        case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store()):
            return name
        case ast.Attribute(value=ast.Name(id=name), attr="append" | "extend" | "update"):
            return name
    return None


def _is_stub(node: ast.stmt) -> bool:
    return isinstance(node, ast.FunctionDef) and all(
        isinstance(each, ast.Pass | ast.Expr) for each in node.body
    )


def _kept(main: list[_Statement], others: list[_Statement], function: str) -> list[_Statement]:
    """Other blocks supply only the names that the main one lacks, each from its last definition."""
    givers: dict[str, list[_Statement]] = {}
    for each in main:
        if function not in each.needs or each.reads_state or function in each.gives:
            for name in each.gives:
                givers.setdefault(name, []).append(each)
    for each in reversed(others):
        if function not in each.needs:
            givers |= {name: [each] for name in each.gives if name not in givers}
    pending = [function, *(name for name, found in givers.items() if found[-1].reads_state)]
    kept: set[_Statement] = set()
    while pending:
        for each in givers.pop(pending.pop(), []):
            kept.add(each)
            pending += each.needs
    # An import goes only with the examples that used it, so that the compiler can refuse any other.
    for_examples = {name for each in main if each not in kept for name in each.needs} - {
        "math",
        "np",
        "torch",
    }
    kept |= {each for each in main if each.is_import and not each.gives & for_examples}
    return [each for each in others + main if each in kept]


def _joined(statements: list[_Statement]) -> str:
    text, previous = "", None
    for each in statements:
        if previous:
            has_function = any(isinstance(one.node, ast.FunctionDef) for one in (previous, each))
            text += "\n\n" if has_function else "\n" if previous.is_import != each.is_import else ""
        text, previous = f"{text}{each.text}\n", each
    return text
