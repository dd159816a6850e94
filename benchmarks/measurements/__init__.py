"""The functions that the built-in suites measure with."""
