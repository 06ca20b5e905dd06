"""Metrics and small models that work on plain arrays, and report estimates with standard errors."""
