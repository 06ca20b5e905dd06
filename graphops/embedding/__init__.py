"""Embedding candidates, the expression graphs that they compile to, and the evaluation of those graphs.

A *candidate* is the settings of one way to embed the graph. `resolve` compiles it to an *expression*: an input matrix,
layers of neighbour aggregation, and *readouts*, which post-process each node's row. `evaluate` computes expressions,
and returns an `Embedded` for each, from which the vectors are read.
"""
