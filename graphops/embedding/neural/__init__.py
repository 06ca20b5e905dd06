"""Graph layers that mix columns, such as attention and MLPs, and their training. No default candidate uses them."""
