"""Picks the verb. It imports nothing slow before it must."""

import importlib
import os
import sys
from collections.abc import Sequence
from importlib import metadata

from ..core.errors import ConfigError, did_you_mean
from .help import VERBS, general_help, verb_help
from .process import exit_on_mistake, prepare_process


def main(arguments: Sequence[str] | None = None) -> None:
    verb, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        with exit_on_mistake():
            _dispatch(verb, rest)
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as in `scoutrl list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def _dispatch(verb: str, arguments: list[str]) -> None:
    if verb in ("-h", "--help", "help"):
        print(general_help())
    elif verb == "--version":
        print(f"scoutrl {metadata.version('scoutrl')}")
    elif verb not in VERBS:
        hint = did_you_mean(verb, VERBS) or f" Start with one of: {', '.join(VERBS)}."
        raise ConfigError(f"{verb!r} is not a scoutrl command.{hint}")
    elif "-h" in arguments or "--help" in arguments:
        print(verb_help(verb))
    else:
        prepare_process()
        importlib.import_module(f".verbs.{verb}", __package__).main(arguments)
