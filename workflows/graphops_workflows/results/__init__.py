"""Ranking a run's results, and publishing them as typed documents in the output folder."""
