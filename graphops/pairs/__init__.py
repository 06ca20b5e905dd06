"""Link prediction: features that describe a pair of nodes, and a model that scores pairs by them."""
