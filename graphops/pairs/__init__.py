"""Link prediction: features that describe a pair of nodes, and a model that scores pairs by them.

`block` gives a pair's features in a snapshot of the graph, from `neighbourhoods`, `walks` and `types`. With times,
`log` adds those of the earlier events, from `counts`. `untimed` and `timed` make the training examples, `model` fits
them, and `table` reads the user's pairs.

The two nodes of a pair are its *ends*. Arrays named `ends` have the shape (2, pairs), with the sources in the first
row. A *negative* is a sampled pair that serves as an example of no link, and a *fallback* is a pair with an end about
which nothing is known.
"""
