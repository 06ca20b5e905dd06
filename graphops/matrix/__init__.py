"""Matrices with one row for each node, in memory or in files, and linear algebra on them for both CPU and GPU."""
