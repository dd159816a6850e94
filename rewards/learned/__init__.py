"""Rewards that are learned: from comparisons, rankings, demonstrations, examples and sparse rewards."""
