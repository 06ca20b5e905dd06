# The default sweep on the bundled Cora citation graph.
name: cora
graph:
  edges: ../examples/graphs/cora/edges.parquet
  nodes: ../examples/graphs/cora/nodes.parquet
