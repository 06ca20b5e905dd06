"""Partitioning the user's tables into shards: ranges of nodes, each with its incoming edges in CSR form.

The graph may not fit in memory, so this is a shuffle in four passes. `plan` runs them in order: `scan` reads the tables
in *pieces* of bounded size, `nodes` numbers each shard's nodes, and `edges` first buckets the edges by shard and then
sorts and merges each bucket. The result is a `stored.StoredGraph`.

Each pass is split into *units* of work. A unit writes one file, its *bundle*, and returns a small summary in its
*receipt*. It sends data to the next pass in an *outbox* with one table for each receiver, who reads them as an *inbox*.
"""
