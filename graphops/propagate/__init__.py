"""Taking slabs of columns through layers: the operator, the loop and the kernels."""
