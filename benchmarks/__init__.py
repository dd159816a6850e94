"""Benchmark suites, the peers that they run, and plots."""
