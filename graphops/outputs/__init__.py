"""The outputs that a run writes for every node, shard by shard, as Parquet with the user's own ids."""
