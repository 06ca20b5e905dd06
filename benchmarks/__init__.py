"""Measurements behind the docs. Run them from the root of a checkout, as `python -m benchmarks.speed`."""
