"""Message passing: applying layers of neighbour aggregation to a matrix of node features.

Aggregation treats each column independently, so the work is split by columns. A *slab* is a range of columns for all
nodes, which one worker takes through every layer. If even a narrow slab is too large, each layer is computed in
*blocks*, for one range of nodes at a time. `layout` chooses between the two, and `kernels` does the arithmetic.
"""
