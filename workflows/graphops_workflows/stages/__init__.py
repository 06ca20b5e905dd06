"""The plans that follow the partition. They loop over recipes and metrics, and name none."""
