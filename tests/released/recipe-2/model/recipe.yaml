# Makes the recommended embedding alone, in the same space, and its outputs. Keep it beside the folder `recipe`.
#   graphops run recipe.yaml --edges EDGES --nodes NODES --out NEXT
graph:
  edges: "/tmp/graphops-record/narrow/edges.parquet"
  nodes: "/tmp/graphops-record/narrow/nodes.parquet"
  columns:
    features: [features]
    id: id
candidates:
- name: fitted
  features: scaled
  layers: [1]
predict: true
recipe: recipe
