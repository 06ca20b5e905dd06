"""Finds the primary keys, foreign keys and time columns that neither the job nor the database states.

The rules in `primary_keys`, `links` and `times` propose scored candidates, and `candidates.resolve` chooses among them.
`finder.Finder` runs the steps in order. docs/schema.md lists the evidence and its points.
"""
