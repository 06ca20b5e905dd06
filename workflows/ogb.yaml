# The second paper's experiments on an Open Graph Benchmark data set: pass its `raw` folder as --edges.
name: ogb
metrics: [recoverability]
recoverability: {adaptive: false}
save: none
candidates:
  # Edges: the features before and after three layers.
  - &raw {name: sage, features: contextual, aggregator: sage, normalize: false, layers: [0, 3]}
  # Aggregators.
  - {<<: *raw, name: gcn, aggregator: gcn, layers: [3]}
  - {<<: *raw, name: graphconv, aggregator: graphconv, layers: [3]}
  - {<<: *raw, name: gin, aggregator: gin, layers: [3]}
  # Sparsifiers.
  - {<<: *raw, name: random, layers: [3], sparsify: {method: random, keep: 0.1}}
  - {<<: *raw, name: max-d, layers: [3], sparsify: {method: max_d, keep: 0.1}}
  # A trained model: its test accuracy, and ρ for each layer.
  - {<<: *raw, name: trained, layers: [1, 2, 3], train: {objective: supervised}}
