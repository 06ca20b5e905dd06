# The default sweep on the bundled Cora citation graph.
name: cora
graph:
  edges: ../examples/graphs/cora/edges.parquet
  nodes: ../examples/graphs/cora/nodes.parquet
resources:
  executor: ray # a graph this small would otherwise run in one process
