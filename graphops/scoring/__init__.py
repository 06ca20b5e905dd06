"""The arithmetic of scores: arrays in, and estimates with standard errors out."""
