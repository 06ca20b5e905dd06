"""Fitting the weights of a propagation's layers on sampled neighbourhoods."""
