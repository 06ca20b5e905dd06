"""A two-stage recommender for the items that each entity will interact with next.

An *entity* is whoever gets a list, such as a customer, and a *question* is one entity at one cutoff date. `log` counts
past interactions, `catalogue` summarises the items as of each cutoff, `candidates` retrieves items for each question
and computes their features, and `ranker` orders them. `examples` builds the training data, and `grades` evaluates
lists.
"""
