"""Batched environments behind one protocol. A backend is imported when it is first needed."""

from .factory import env_name, list_environments, make, make_reference
from .interop import to_gymnasium, to_sb3

__all__ = ["env_name", "list_environments", "make", "make_reference", "to_gymnasium", "to_sb3"]
