"""Layers that need whole rows: attention, MLPs and their training. No default candidate uses them."""
