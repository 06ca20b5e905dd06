"""Each stage: the plan that the driver follows, and the function that a unit runs."""
