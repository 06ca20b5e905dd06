"""Features, aggregators and the one propagation kernel that every executor calls."""
