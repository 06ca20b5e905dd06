"""Embedding candidates, the expression graphs that they compile to, and the evaluation of those graphs."""
