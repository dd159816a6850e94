"""Rewards written as plain Python for one environment, and translated into batched tensor operations."""

from .compiled import CompiledProgram
from .compiler import action_arguments, compile_expression, compile_reward
from .limits import ProgramError
from .replies import extract_program
from .reward import Program

__all__ = [
    "CompiledProgram",
    "Program",
    "ProgramError",
    "action_arguments",
    "compile_expression",
    "compile_reward",
    "extract_program",
]
