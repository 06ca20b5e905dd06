"""Fitting, saving and applying models, both of timed questions and of a graph's new nodes."""
