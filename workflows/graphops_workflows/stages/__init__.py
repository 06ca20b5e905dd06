"""The stages of the pipelines. They loop over the registered methods and metrics, and name none of them."""
