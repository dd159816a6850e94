"""`init_from=`: beginning a new run with what an earlier one has learned."""

from .start import WarmStart

__all__ = ["WarmStart"]
