"""Checks for data leakage: features of past examples that were written after those examples' cutoff times.

A table is usually a snapshot from the day of its export. A column such as `total_spent` or `status` then reveals the
labels of past examples, but says nothing about those that are still to be predicted. Each module here is one check,
which returns its evidence. `guard.py` runs the checks for timed questions, and `thresholds.py` holds their thresholds.

A question is one example: an entity at a cutoff time. It is "answered" if its label is known, and "open" if not. A
column is "undated" if it has the same value for an entity at every cutoff, so that nothing shows when it was written.
"""
