"""Batched environments behind one protocol. A backend is imported when it is first needed."""

from .factory import env_name, list_environments, make, make_reference

__all__ = ["env_name", "list_environments", "make", "make_reference"]
