"""Comparing a run with the earlier ones."""
