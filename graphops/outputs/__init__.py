"""What a run writes for every node, shard by shard, as Parquet under the user's own ids."""
