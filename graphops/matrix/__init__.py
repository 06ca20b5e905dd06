"""Matrices with a row for each node, resident or in files, and the linear algebra on them."""
