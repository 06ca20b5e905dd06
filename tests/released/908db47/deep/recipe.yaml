# Makes the recommended embedding alone, in the same space, and its outputs. Keep it beside the folder `recipe`.
#   graphops run recipe.yaml --edges EDGES --nodes NODES --out NEXT
name: nightly
date: "2026-01-02"
graph:
  edges: "/tmp/graphops-lst8bf5d/graph/edges.parquet"
  nodes: "/tmp/graphops-lst8bf5d/graph/nodes.parquet"
  columns: {features: false, id: id}
candidates:
- name: deep
  dim: 24
  weights: mean
  epsilon: -0.7
  layers: [16]
predict: {model: linear}
resources: {executor: inline}
recipe: recipe
