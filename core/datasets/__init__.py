"""Logged experience, in the formats that people have, as the core's transitions."""

from .dataset import Dataset
from .loading import load_dataset

__all__ = ["Dataset", "load_dataset"]
