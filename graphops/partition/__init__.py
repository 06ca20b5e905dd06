"""Partitioning the user's tables into CSR shards, by units of work that each hold a bounded part of the graph."""
