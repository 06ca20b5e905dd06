"""What a run found: typed, ranked and published."""
