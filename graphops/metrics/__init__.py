"""Scores of an embedding, each with a standard error."""
