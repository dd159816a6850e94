"""Batched environments behind one protocol. A backend is imported when it is first needed."""

from .backend_choice import list_environments
from .factory import env_name, make, make_reference, task_id
from .interop import to_gymnasium, to_sb3
from .registration import register_own_ids

register_own_ids()

__all__ = ["env_name", "list_environments", "make", "make_reference", "task_id", "to_gymnasium", "to_sb3"]
