"""Recipes, the methods that they are made of, and the plans and kernels that compute them."""
