"""The lowered problem as sparse matrices, and DAQP and PIQP to solve it."""
