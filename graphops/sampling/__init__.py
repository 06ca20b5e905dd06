"""Sampling the nodes and pairs that are scored. This precedes embedding, so that only their rows need be stored."""
