"""What a program may not exceed, and the error that refuses it."""

from ...core.errors import ConfigError

MOST_CHARACTERS = 20_000
MOST_REPLY_CHARACTERS = 200_000
MOST_DEPTH = 100  # of brackets, blocks and calls within each other
MOST_ITEMS = 1_000  # in a loop, a list, a dictionary or a text
MOST_WORK = 250_000  # steps of translation, with every loop unrolled
WORK_OF_AN_ERROR = 50  # that is put off: its hint may search a long list of names
MOST_OPERATIONS = 5_000  # that remain to be run
MOST_ARRAY_VALUES = 65_536
MOST_AXES = 6
MOST_VALUES = 1_000_000  # computed for one environment in one step
MOST_TERMS = 64
MOST_MEMORY_VALUES = 1_024
MOST_MEMORY_DEPTH = 6  # of lists and dictionaries within each other
MOST_LIST_LENGTHS = 24  # that one list in `memory` can have
LARGEST_NUMBER = 3.4e38
LARGEST_WHOLE = 2.0**63 - 2**13  # less the error of the float64 estimate that is compared with it


class ProgramError(ConfigError):
    """A reward program that cannot be used. The message gives the line, where there is one, and the fix."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        problem = "".join(
            c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in problem
        )  # it quotes code
        super().__init__(f"Line {line}: {problem}" if line else problem[:1].upper() + problem[1:])
        self.problem, self.line = problem, line


class LimitError(ProgramError):
    """Ends a translation at once, even in a branch whose other errors would wait."""


def too_deep(line: int | None = None) -> LimitError:
    return LimitError(
        f"the code is nested deeper than the limit of {MOST_DEPTH} levels. Split it into short statements.",
        line,
    )
