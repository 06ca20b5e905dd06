"""Link prediction: features that describe a pair of nodes, and a model that scores pairs by them.

`block` gives a pair's features in a snapshot of the graph, from `neighbourhoods`, `walks` and `types`. With times,
`log` adds those of the earlier events, from `counts`. `untimed` and `timed` make the training examples, `model` fits
them, and `table` reads the user's pairs.
"""
