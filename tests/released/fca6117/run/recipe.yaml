# Makes the recommended embedding alone, in the same space. Keep it beside the folder `recipe`.
#   graphops run recipe.yaml --edges EDGES --nodes NODES --out NEXT
name: nightly
date: "2026-01-02"
graph:
  edges: "/tmp/graphops-gb2m76bj/graph/edges.parquet"
  nodes: "/tmp/graphops-gb2m76bj/graph/nodes.parquet"
  columns:
    features: [features]
    id: id
candidates:
- name: fitted
  layers: [1]
  parts:
  - features: scaled
    dim: 8
    layers: [0, 1]
  - features: rounds
    dim: 12
    aggregator: walk
    layers: [1]
  readout:
  - {name: components, width: 16}
resources: {executor: inline}
recipe: recipe
