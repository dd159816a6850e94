"""Collecting experience, and the estimates that are made from it."""

from .collector import Collector

__all__ = ["Collector"]
