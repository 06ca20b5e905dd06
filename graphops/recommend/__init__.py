"""A two-stage recommender for the items that each entity will interact with next.

An *entity* is whoever gets a list, such as a customer, and a *question* is one entity at one cutoff date. `log` counts
past interactions, `catalogue` summarises the items as of each cutoff, `candidates` retrieves items for each question
and computes their features, and a ranker orders them. `examples` builds its training data, and `grades` scores lists.

`ends` judges whether the items are entities too. A graph's lists have no cutoff or catalogue: `walks` adds candidates
to those of a search, and `reranking` describes them with the pair block.
"""
