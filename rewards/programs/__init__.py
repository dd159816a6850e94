"""Rewards written as plain Python for one environment, and translated into batched tensor operations."""

from .compiled import CompiledProgram
from .compiler import compile_expression, compile_reward, has_whole_actions
from .limits import ProgramError
from .replies import extract_program
from .reward import Program

__all__ = [
    "CompiledProgram",
    "Program",
    "ProgramError",
    "compile_expression",
    "compile_reward",
    "extract_program",
    "has_whole_actions",
]
