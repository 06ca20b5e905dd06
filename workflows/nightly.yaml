# One run for each day's graph. `--date` fills {date}; see docs/nightly.md. Replace the bucket with yours.
name: nightly
graph:
  edges: s3://my-bucket/graph/edges/day={date}
  nodes: s3://my-bucket/graph/nodes/day={date}
# If other models read the vectors, run this once, and its recipe.yaml on later nights: that keeps them in one space.
# Named candidates keep the nights comparable when the default sweep changes in a later release.
candidates:
  - {name: shallow, dim: 512, layers: [1]}
  - {name: deep, weights: mean, epsilon: -0.7, layers: [8, 16], whiten: true}
  - {name: noise, layers: [0]}
save: best
out: s3://my-bucket/graphops/runs/{date}
resources:
  actors: 4
  device: cuda
  memory: 16GiB
