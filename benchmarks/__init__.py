"""Races against peers, run with `python -m benchmarks`. They are not part of the package."""
