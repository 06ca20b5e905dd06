# A graph that grows by one partition a day. `--date` fills {date}; see docs/updates.md. Replace the bucket with yours.
#   graphops update s3://my-bucket/graphops/runs --job workflows/nightly.yaml --date today
name: nightly
graph:
  edges: s3://my-bucket/graph/edges  # day=2026-03-01/, day=2026-03-02/ and so on, each with that day's new rows
  nodes: s3://my-bucket/graph/nodes
  partitions: {day: {to: "{date}"}}
# The first night chooses among these. Later nights keep the winner's vectors current, in one space.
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
