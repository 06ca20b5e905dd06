"""Checks for leakage: inputs of past questions that were written after those questions' cutoffs.

A table is mostly a snapshot of the day of its export. A column such as `total_spent` or `status` then holds the answers
to past questions, and nothing about the open ones. Each module here is one check, which returns its evidence.
`guard.py` runs those for timed questions, and `thresholds.py` holds every number that they decide by.
"""
