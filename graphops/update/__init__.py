"""Updating a saved model's vectors and predictions from new edges and nodes, without reading the old ones."""
