"""Units of work, their receipts, and the workspace in which plans run them."""
