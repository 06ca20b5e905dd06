"""From users' tables to CSR shards, as units of work that each hold a bounded part of the graph."""
