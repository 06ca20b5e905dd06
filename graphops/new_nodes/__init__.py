"""Answers for nodes that a saved model has never seen, at a cost that follows their edges and not the graph."""
