"""Samples the nodes and pairs on which embeddings are scored.

Sampling precedes embedding, so that only the sampled nodes' vectors need be stored. A *candidate* is one of the
embeddings that a job compares, and all candidates are scored on the same samples.
"""
